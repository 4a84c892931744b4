// The fixed part of a generated instruction mix. The generator defines FUNCTIONS and `functions`.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef uint64_t mixer(uint64_t a, uint64_t b, uint64_t c, int depth);
extern mixer *functions[FUNCTIONS];

uint8_t bytes[256];
uint16_t halves[64];
uint32_t words[64];
uint64_t quads[64];
float reals[64];
_Thread_local uint64_t local;

int main(void)
{
    uint64_t state = 0x9e3779b97f4a7c15;
    for (int function = 0; function < FUNCTIONS; function++) {
        for (int round = 0; round < 50; round++)
            state = state * 1099511628211 + functions[function](state, state >> 17, round, 2);
        for (int i = 0; i < 64; i++)
            state = state * 31 + bytes[4 * i] + halves[i] + words[i] + quads[i] + (int64_t)reals[i];
        printf("%d %lx\n", function, state);
    }
    return 0;
}
