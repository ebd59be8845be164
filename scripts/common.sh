# shellcheck shell=bash
# Sourced by the other scripts: the packages that they need, and the builds.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit

build_packages=(meson ninja-build pkgconf gcc libc6-dev fuse3 libfuse3-dev liburing-dev
    libjansson-dev libncurses-dev libbsd-dev libcap-dev libelf-dev libmount-dev libxxhash-dev scdoc)
test_packages=(libcmocka-dev libseccomp-dev libsqlite3-dev clang libclang-rt-dev python3
    python3-pytest python3-numpy python3-lmdb acl attr e2fsprogs fio git ripgrep rsync sqlite3 strace stress-ng
    abigail-tools bash-completion build-essential debhelper lintian man-db systemd
    btrfs-progs quota rclone spin xfsprogs musl-tools procps
    bindfs exfat-fuse exfatprogs mergerfs openssh-sftp-server squashfs-tools sshfs)
lint_packages=(clang-format clang-tidy shellcheck flake8 mypy)

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing.
need_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f='${Status} ' "$package" 2>/dev/null) == *"ok installed"* ]] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

need_build_packages() {
    need_packages "${build_packages[@]}"
}

need_test_packages() {
    need_packages "${build_packages[@]}" "${test_packages[@]}"
}

need_lint_packages() {
    need_packages "${lint_packages[@]}"
}

# configure DIRECTORY [MESON OPTION]...
configure() {
    [ -f "$1/build.ninja" ] || quietly meson setup "$@"
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}
