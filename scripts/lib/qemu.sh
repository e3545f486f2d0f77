# shellcheck shell=bash
# Sourced by the scripts that boot another kernel. Gives them $scratch, which is removed at exit,
# and in it the folder $initramfs, which becomes the guest's first root.
# shellcheck source=scripts/lib/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

if ! have qemu-system-x86_64 || ! have busybox; then
    die "install qemu-system-x86 and busybox-static"
fi
scratch=$(mktemp --directory --tmpdir=/var/tmp)
trap 'rm -rf --one-file-system "$scratch"' EXIT
initramfs=$scratch/initramfs
install -D "$(command -v busybox)" "$initramfs/bin/busybox"

# unpack_kernel META-PACKAGE VERSION: makes .toolchain/linux-VERSION hold Debian's vmlinuz and modules.
unpack_kernel() {
    local target=.toolchain/linux-$2 package
    [[ -d $target ]] && return
    step "Unpacking Debian's kernel into $target"
    package=$(apt-cache depends "$1" | grep -oP "Depends: \Klinux-image-\Q$2\E\.\S*") ||
        die "apt offers no Linux $2"
    (cd "$scratch" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$package")
    dpkg-deb --extract "$scratch"/*.deb "$scratch/package"
    mkdir "$scratch/kernel"
    mv "$scratch"/package/boot/vmlinuz-* "$scratch/kernel/vmlinuz"
    mv "$scratch"/package/lib/modules/*/kernel "$scratch/kernel/modules"
    mv "$scratch/kernel" "$target"
}

# boot SECONDS KERNEL KERNEL-ARGUMENTS [QEMU-ARGUMENT...]
# Emulates, so it needs no KVM, and gives the guest no network device. The console is also in $scratch/console.
boot() {
    local seconds=$1 kernel=$2 arguments=$3
    shift 3
    (cd "$initramfs" && find . | busybox cpio -o -H newc -R 0:0) >"$initramfs.cpio"
    step "Booting $kernel"
    timeout --foreground "$seconds" qemu-system-x86_64 -accel tcg -cpu max -nodefaults -nic none -display none \
        -no-reboot -serial stdio -kernel "$kernel" -initrd "$initramfs.cpio" \
        -append "console=ttyS0 loglevel=1 panic=-1 $arguments" "$@" </dev/null | tee "$scratch/console"
}
