#!/bin/sh
# Installs the browser, the PACS and the DICOM validator that some tests need, if it can without asking for a password.
missing=
command -v chromium >/dev/null || missing="$missing chromium"
command -v dciodvfy >/dev/null || missing="$missing dicom3tools"
[ -e /usr/sbin/Orthanc ] || { missing="$missing orthanc"; new_service=orthanc; }
[ -e /usr/share/orthanc/plugins/libOrthancDicomWeb.so ] || missing="$missing orthanc-dicomweb"
[ -n "$missing" ] || exit 0

[ "$(id -u)" = 0 ] || as_root="sudo -n"
if command -v apt-get >/dev/null && $as_root true 2>/dev/null; then
  echo "Installing for the tests:$missing"
  $as_root apt-get update -qq &&
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing >/dev/null && missing=
  # Debian starts Orthanc as a service that listens to the network. The tests start their own, on loopback.
  if [ -n "$new_service" ] && [ -d /run/systemd/system ]; then $as_root systemctl disable --now --quiet orthanc; fi
fi
[ -z "$missing" ] || echo "Could not install:$missing. The tests that need them are left out, and listed at the end."
