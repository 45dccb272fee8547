# Lungseg beside an Orthanc PACS, both reachable from this machine only. docs/admin.md has the commands.
services:
  lungseg:
    build: .
    command: [lungseg, serve, "http://orthanc:8042/dicom-web", --host, 0.0.0.0]
    environment:
      MONAI_LABEL_DICOMWEB_USERNAME: lungseg
      MONAI_LABEL_DICOMWEB_PASSWORD: ${PACS_PASSWORD:?choose a PACS_PASSWORD of letters and digits}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["studies:/studies"]
    depends_on: [orthanc]
    init: true
    restart: unless-stopped
    # With an NVIDIA GPU and its container toolkit, add:
    # gpus: all

  orthanc:
    image: orthancteam/orthanc
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      ORTHANC__AUTHENTICATION_ENABLED: "true"
      ORTHANC__DICOM_SERVER_ENABLED: "false"
      ORTHANC__REGISTERED_USERS: '{"lungseg": "${PACS_PASSWORD}"}'
    ports: ["127.0.0.1:8042:8042"]
    volumes: ["pacs:/var/lib/orthanc/db"]
    restart: unless-stopped

volumes:
  studies:
  pacs:
