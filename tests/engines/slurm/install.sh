#!/usr/bin/env bash
# Unpacks Slurm, MUNGE and MariaDB with their libraries in FOLDER, and changes nothing else.
set -euo pipefail
declare -A SUITES=([22.05]=bookworm [24.11]=trixie [26.05]=forky)
# With trixie's client library, 11.8.9, every query of slurmdbd's is refused for its column count.
MARIADB_CLIENT_SUITE=bookworm

folder=$(realpath -m "${1:?usage: install.sh FOLDER-VERSION}")
SLURM=${folder##*-}
for program in apt-get dpkg-deb; do
    command -v $program >/dev/null || { echo "install.sh needs $program" >&2; exit 1; }
done
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

source "$(dirname "$0")/../debian.sh"
private_apt_in "$scratch" "${SUITES[$SLURM]}"
private_apt install --yes --download-only --no-install-recommends \
    "slurmctld=$SLURM.*" slurmd slurm-client munge patchelf \
    slurmdbd slurm-wlm-mysql-plugin mariadb-server-core
private_apt_in "$scratch/older" $MARIADB_CLIENT_SUITE
(cd "$scratch/older" && private_apt download libmariadb3)

rm -rf "$folder"
mkdir -p "$folder"/usr/lib
ln -s usr/lib "$folder/lib"
for package in "$scratch"/cache/archives/*.deb "$scratch"/older/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$folder"
done

# They need a newer C library than the machine may have, so they are pointed at their own.
# Jobs then see the machine's files and programs, as they would not in a chroot.
cd "$folder/usr"
plugins=$(realpath lib/*/slurm-wlm)
libraries=$(dirname "$plugins")
loader=$(realpath "$libraries"/ld-linux*)
patch_elf() { "$loader" --library-path "$libraries" bin/patchelf "$@"; }
programs=(bin/s{acct,acctmgr,alloc,batch,cancel,control,diag,info,prio,queue,run,share}
    sbin/{munged,mariadbd,slurm*})
patch_elf --set-interpreter "$loader" "${programs[@]}"
patch_elf --force-rpath --set-rpath "$plugins:$libraries" "${programs[@]}" "$plugins"/*.so
mkdir "$folder/programs"
for program in "${programs[@]}"; do
    ln -s "../usr/$program" "$folder/programs/$(basename "$program" -wlm)"
done
