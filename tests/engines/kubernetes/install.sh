#!/usr/bin/env bash
# Puts the control plane's programs in FOLDER/bin, and changes nothing else on the machine.
set -euo pipefail
KUBERNETES=1.34.3
HELM=4.2.0
# From Debian, since conda-forge's 3.4 breaks watches that begin without a resource version.
ETCD=3.5.16
ETCD_SUITE=trixie

folder=$(realpath -m "${1:?usage: install.sh FOLDER}")
for program in micromamba apt-get dpkg-deb; do
    command -v $program >/dev/null || { echo "install.sh needs $program" >&2; exit 1; }
done
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

rm -rf "$folder"
micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
    kubernetes-server=$KUBERNETES kubernetes-client=$KUBERNETES kubernetes-helm=$HELM

source "$(dirname "$0")/../debian.sh"
private_apt_in "$scratch" $ETCD_SUITE
(cd "$scratch" && private_apt download "etcd-server=$ETCD-*")
dpkg-deb --extract "$scratch"/etcd-server_*.deb "$scratch/etcd"
install "$scratch/etcd/usr/bin/etcd" "$folder/bin/etcd"
