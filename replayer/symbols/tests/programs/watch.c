// watch() stops the program at its next access to an address and writes a snapshot, by protecting the
// page and stepping over other accesses to it.
//
// A snapshot is a line of text (expected name, address, size), the registers, the length and text of
// /proc/self/maps, and then the contents of each writable mapping.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, TRAP_FLAG = 0x100 };

static struct {
    _Alignas(PAGE) const char *name;
    uintptr_t address, size;
    int count;
    char maps[16 * PAGE], stack[16 * PAGE];
} state;

static void protect(int access) { mprotect((void *)(state.address & -PAGE), PAGE, access); }

static void put(int file, const void *bytes, size_t size)
{
    if (write(file, bytes, size) != (ssize_t)size)
        abort();
}

static void snapshot(greg_t *r)
{
    char text[200];
    sprintf(text, "%02d.snapshot", state.count++);
    int out = creat(text, 0600), maps = open("/proc/self/maps", O_RDONLY);
    put(out, text, sprintf(text, "%s\t%lu\t%lu\n", state.name, state.address, state.size));
    greg_t registers[] = {r[REG_RAX], r[REG_RCX], r[REG_RDX], r[REG_RBX], r[REG_RSP], r[REG_RBP],
                          r[REG_RSI], r[REG_RDI], r[REG_R8],  r[REG_R9],  r[REG_R10], r[REG_R11],
                          r[REG_R12], r[REG_R13], r[REG_R14], r[REG_R15], r[REG_RIP]};
    put(out, registers, sizeof registers);
    long length = 0;
    for (long got; (got = read(maps, state.maps + length, PAGE)) > 0;)
        length += got;
    put(out, &length, sizeof length);
    put(out, state.maps, length);
    for (char *line = state.maps; line < state.maps + length; line = strchr(line, '\n') + 1) {
        uintptr_t start = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
        if (line[2] == 'w')
            put(out, (void *)start, end - start);
    }
    close(maps);
    close(out);
}

static void stopped(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (signal == SIGTRAP) {
        registers[REG_EFL] &= ~TRAP_FLAG;
        protect(PROT_NONE);
        return;
    }
    if (((uintptr_t)info->si_addr ^ state.address) >= PAGE)
        _exit(1);
    protect(PROT_READ | PROT_WRITE);
    if ((uintptr_t)info->si_addr == state.address)
        snapshot(registers);
    else
        registers[REG_EFL] |= TRAP_FLAG;
}

void watch(const char *name, const volatile void *address, size_t size)
{
    struct sigaction action = {.sa_sigaction = stopped, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaltstack(&(stack_t){.ss_sp = state.stack, .ss_size = sizeof state.stack}, NULL);
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGTRAP, &action, NULL);
    state.name = name;
    state.address = (uintptr_t)address;
    state.size = size;
    protect(PROT_NONE);
}
