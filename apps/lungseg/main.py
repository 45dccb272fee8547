from lungseg_app.server.main import LungsegApp

__all__ = ["LungsegApp"]
