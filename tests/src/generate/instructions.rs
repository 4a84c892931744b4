//! Programs with fixed output that make a compiler use much of the instruction set.

use fastrand::Rng;

use super::statements;
use crate::Fixture;

const FUNCTIONS: usize = 12;

const STATEMENTS: &[&str] = &[
    "a += b * @ + (c >> @);",
    "b ^= a << (c & 63) | a >> (-c & 63);",
    "c += a / (b | 1) + (uint32_t)b % (@ + 3);",
    "a += (int64_t)b / (int64_t)((c & 0xffff) + 1) + ((int32_t)c >> (a & 31));",
    "b += (int8_t)a * (int16_t)c + (uint8_t)(a >> 8);",
    "c ^= ((unsigned __int128)a * b + c) >> (@ + 30);",
    "a += __builtin_popcountl(b) + __builtin_clzl(c | 1) + __builtin_ctzl(a | 1ul << @);",
    "b += __builtin_bswap64(quads[c % 64]) + (a & (a - 1)) + (~a & c);",
    "c += __builtin_add_overflow(a, b, &a) + __builtin_mul_overflow((int)b, (int)c, &(int){0});",
    "a += (int64_t)b < (int64_t)c ? b : c + @;",
    "if (a >> @ & 1) b += words[c % 64]; else bytes[b % 256] ^= a;",
    "quads[a % 64] |= 1ul << (b & 63); halves[c % 64] -= a;",
    "switch (a % 7) { case 0: b++; break; case 1: c ^= a; case 2: b *= 3; break; case 3: c -= @; break; case 4: a += c; break; case 5: b >>= 1; }",
    "for (int i = 0; i < 64; i++) words[i] = words[i] * @ + halves[i] + a;",
    "for (int i = 0; i < 256; i++) bytes[i] = bytes[i] > (uint8_t)b ? bytes[i] - @ : bytes[i] + c;",
    "for (int i = 0; i < 64; i++) if (words[i] & 1) quads[i] += b;",
    "for (int i = 0; i < 64; i++) c += words[bytes[i] % 64] + quads[63 - i];",
    "for (int i = 0; i < 64; i++) reals[i] = reals[i] * 0.5f + (int16_t)halves[i] / (@ + 1.0f);",
    "a += (int64_t)(reals[b % 64] * @.25 + __builtin_sqrt((uint32_t)c));",
    "b += (int64_t)((long double)(a >> 8) / (@ + 1.5L));",
    "memmove(bytes + @, bytes + @, a % 190); b += memcmp(bytes, bytes + @, c % 100) > 0;",
    "bytes[255] = 0; c += strlen((char *)bytes + a % 200) + !memchr(bytes, b, 3 * @);",
    "{ volatile uint8_t scratch[a % 100 + 1]; scratch[0] = b; c += scratch[0]; }",
    "a += __atomic_fetch_add(&words[@], b, __ATOMIC_SEQ_CST) + __sync_val_compare_and_swap(&quads[@], c, a);",
    "b += local++; local ^= c;",
    r#"__asm__("add %1, %0; adc $@, %0; rcl $1, %0; sbb %1, %0" : "+&r"(a) : "r"(b) : "cc");"#,
    r#"__asm__("xchg %%ah, %%al; shld $@, %1, %0; btc %1, %0" : "+&a"(b) : "r"(c) : "cc");"#,
    "if (depth > 0 && a % 4 == 0) c += functions[b % FUNCTIONS](c, a, b, depth - 1);",
];

pub fn instruction_mix(seed: u64) -> Fixture {
    let mut rng = Rng::with_seed(seed);
    let mut source = format!("#define FUNCTIONS {FUNCTIONS}\n{}", include_str!("instructions.c"));
    for function in 0..FUNCTIONS {
        let body = statements(&mut rng, STATEMENTS, 16);
        source +=
            &format!("\nstatic uint64_t mix_{function}(uint64_t a, uint64_t b, uint64_t c, int depth)\n{{\n");
        source += &format!(
            "    for (int round = 0; round < 3; round++) {{\n{body}    }}\n    return a ^ b ^ c;\n}}\n"
        );
    }
    let functions: String = (0..FUNCTIONS).map(|function| format!("mix_{function}, ")).collect();
    source += &format!("\nmixer *functions[FUNCTIONS] = {{{functions}}};\n");
    Fixture { name: format!("instructions_{seed}.c"), source }
}
