# Sourced by the installers. After `private_apt_in SCRATCH SUITE`, `private_apt` is an apt-get
# that knows only that suite, on this machine's mirror, and writes only under SCRATCH.
private_apt_in() {
    apt_folder=$1
    local mirror
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
    mkdir -p "$apt_folder"/{lists/partial,cache,parts}
    touch "$apt_folder/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" \
        >"$apt_folder/sources.list"
    private_apt update
}

private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$apt_folder/sources.list" \
        -o Dir::Etc::SourceParts="$apt_folder/parts" -o Dir::State::Lists="$apt_folder/lists" \
        -o Dir::State::status="$apt_folder/status" -o Dir::Cache="$apt_folder/cache" \
        -o Acquire::Languages=none -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)" "$@"
}
