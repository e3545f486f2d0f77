// Symbols that the static binary defines itself, so that the linker does not look for them elsewhere.

#include <csetjmp>
#include <cstddef>

extern "C" {

// libc++abi's demangler is 71 kB, and only prettifies the type name of an uncaught exception.
char* __cxa_demangle(const char* /*name*/, char* /*buffer*/, std::size_t* /*size*/, int* status) {
    if (status != nullptr) *status = -1;
    return nullptr;
}

#ifdef __aarch64__
// Debian builds libcrypto against glibc's checked longjmp, which musl does not have.
[[noreturn]] void __longjmp_chk(std::jmp_buf target, int value) {
    std::longjmp(target, value);
}
#endif
}
