from lungseg_app.cli import main

main()
