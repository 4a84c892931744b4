//! Symbols as the source spells them.

mod legacy_spelling;
mod v0;

use cpp_demangle::DemangleOptions;

/// A type parameter of a Rust function, and the DWARF name of its argument in one instantiation.
pub struct TypeParameter {
    pub name: String,
    pub type_name: String,
}

/// C++ without parameter lists, Rust without the hash, and neither with the suffix that the
/// optimiser gives a clone (`.part.0`, `.cold`).
pub fn demangle(symbol: &str) -> String {
    if let Some(name) = rust(symbol) {
        return name;
    }
    let stem = symbol.split('.').next().filter(|stem| !stem.is_empty()).unwrap_or(symbol);
    cpp(stem).unwrap_or_else(|| stem.to_owned())
}

pub fn rust(symbol: &str) -> Option<String> {
    demangle_v0(symbol, &[]).or_else(|| {
        is_rust(symbol).then(|| rustc_demangle::try_demangle(symbol).ok())?.map(|name| format!("{name:#}"))
    })
}

/// Returns the legacy spelling of a v0 symbol, or `None` if `symbol` has another mangling.
pub fn demangle_v0(symbol: &str, type_parameters: &[TypeParameter]) -> Option<String> {
    Some(legacy_spelling::format_path(&*v0::parse_symbol(symbol)?, type_parameters))
}

/// Legacy Rust symbols are valid C++ too, but end in a hash.
pub fn is_rust(symbol: &str) -> bool {
    let ends_in_hash = |rest: &str| rest.as_bytes().get(16) == Some(&b'E');
    symbol.starts_with("_R")
        || symbol.starts_with("_ZN")
            && symbol.rmatch_indices("17h").any(|(at, _)| ends_in_hash(&symbol[at + 3..]))
}

fn cpp(symbol: &str) -> Option<String> {
    let parsed = cpp_demangle::Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    let name = parsed.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()?;
    Some(name.trim_end_matches(" const").to_owned())
}

/// A name without its template arguments.
pub fn stem(name: &str) -> &str {
    name.split('<').next().unwrap_or(name)
}
