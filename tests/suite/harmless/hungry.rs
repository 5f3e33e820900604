//! Generates C programs whose functions keep more values alive across calls than there are registers.
//!
//! Each function gets a random calling convention and optimization setting, takes integers, floats and vectors,
//! and calls earlier functions, at times as its last act. Small leaves matter most: a compiler that sees which
//! registers a leaf leaves alone keeps values in all of them.

use fastrand::Rng;

const FUNCTIONS: usize = 36;
/// Each function calls only those of the level below, which bounds the number of calls.
const PER_LEVEL: usize = 9;

const PRELUDE: &str = r#"#include <stdio.h>
typedef unsigned long word;
typedef word pair __attribute__((vector_size(16)));
static volatile word source[32] = {3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73};
#ifdef __clang__
#define PER_COMPILER(gcc, clang) clang
#else
#define PER_COMPILER(gcc, clang) gcc
#endif
#ifdef __x86_64__
#define PER_CPU(x86, arm) x86
#else
#define PER_CPU(x86, arm) arm
#endif
"#;

const ATTRIBUTES: &[&str] = &[
    "",
    "",
    r#"PER_COMPILER(optimize("O3"), )"#,
    r#"PER_COMPILER(optimize("Os"), minsize)"#,
    r#"PER_COMPILER(optimize("O0"), optnone)"#,
    "PER_COMPILER(cold, cold)",
    "PER_CPU(ms_abi, )",
    "PER_CPU(, aarch64_vector_pcs)",
    "PER_COMPILER(, PER_CPU(regcall, swiftcall))",
    r#"PER_COMPILER(zero_call_used_regs("used-gpr"), )"#,
    "no_instrument_function",
];

const PRAGMAS: &[&str] =
    &[r#""O2", "ipa-ra""#, r#""O3", "ipa-ra""#, r#""O3""#, r#""O1", "ipa-ra", "rename-registers""#];

#[derive(Clone, Copy)]
enum Type {
    Word,
    Double,
    Pair,
}

impl Type {
    fn random(rng: &mut Rng) -> Self {
        [Self::Word, Self::Word, Self::Word, Self::Double, Self::Pair][rng.usize(..5)]
    }

    fn name(self) -> &'static str {
        ["word", "double", "pair"][self as usize]
    }

    /// A double holds a small integer, so that no result depends on rounding.
    fn made_from(self, word: &str) -> String {
        match self {
            Self::Word => word.into(),
            Self::Double => format!("(double)(int)({word} & 0xffff)"),
            Self::Pair => format!("(pair){{{word}, 9}}"),
        }
    }

    /// An expression that needs both `variable` and the running `sum`, so it cannot be computed before a call.
    fn mixed_with_sum(self, variable: &str) -> String {
        match self {
            Self::Word => format!("(sum ^ {variable}) * 31"),
            Self::Double => format!("sum * 33 + (long)({variable} * (int)(sum & 255))"),
            Self::Pair => format!("({variable} ^ sum)[0] * 37 + ({variable} >> (sum & 1))[1]"),
        }
    }
}

fn call(rng: &mut Rng, callee: usize, parameters: &[Type]) -> String {
    let argument = |each: &Type| each.made_from(&format!("(sum + source[{}])", rng.usize(..20)));
    format!("f{callee}({})", parameters.iter().map(argument).collect::<Vec<_>>().join(", "))
}

fn function(rng: &mut Rng, index: usize, signatures: &[Vec<Type>]) -> String {
    let level = index / PER_LEVEL;
    let mut variables = signatures[index].clone();
    let declared: Vec<_> = variables.iter().enumerate().map(|(at, each)| format!("{} v{at}", each.name())).collect();
    let mut body = String::new();
    for _ in 0..if level == 0 { rng.usize(..2) } else { rng.usize(10..36) } {
        let (local, word) = (Type::random(rng), format!("source[{}]", rng.usize(..20)));
        body += &format!("    {} v{} = {};\n", local.name(), variables.len(), local.made_from(&word));
        variables.push(local);
    }
    let call_down = |rng: &mut Rng| {
        let callee = (level - 1) * PER_LEVEL + rng.usize(..PER_LEVEL);
        call(rng, callee, &signatures[callee])
    };
    body += &format!("    word sum = {index};\n");
    for _ in 0..level.min(2) {
        body += &format!("    sum += {};\n", call_down(rng));
    }
    for (at, variable) in variables.iter().enumerate() {
        body += &format!("    sum = {};\n", variable.mixed_with_sum(&format!("v{at}")));
    }
    let result = if level > 0 && rng.bool() { call_down(rng) } else { "sum".into() };
    format!(
        "#pragma GCC push_options\n#pragma GCC optimize({})\n\
         static __attribute__((noinline, {})) word f{index}({}) {{\n{body}    return {result};\n}}\n\
         #pragma GCC pop_options\n",
        PRAGMAS[rng.usize(..PRAGMAS.len())],
        ATTRIBUTES[rng.usize(..ATTRIBUTES.len())],
        declared.join(", "),
    )
}

/// The source of a program that prints a result of each function.
pub fn program(seed: u64) -> String {
    let rng = &mut Rng::with_seed(seed);
    let mut signature = |index| {
        let count = rng.usize(1..if index < PER_LEVEL { 4 } else { 14 });
        (0..count).map(|_| Type::random(rng)).collect()
    };
    let signatures: Vec<Vec<Type>> = (0..FUNCTIONS).map(&mut signature).collect();
    let level = ["-O1", "-O2", "-O3", "-Os"][rng.usize(..4)];
    let extra = ["", "-fPIC", "-fomit-frame-pointer", "-fstack-protector-all", "-fno-plt"][rng.usize(..5)];
    let mut source = format!("// flags: -w {level} {extra}\n{PRELUDE}");
    source.extend((0..FUNCTIONS).map(|index| function(rng, index, &signatures)));
    source += "int main(void) {\n    word sum = 1;\n";
    for (index, parameters) in signatures.iter().enumerate() {
        source += &format!("    printf(\"%lu\\n\", {});\n", call(rng, index, parameters));
    }
    source + "}\n"
}
