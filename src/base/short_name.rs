//! Shortens C++ and Rust names to what fits on a chart or in a column.

/// The whole name that debug information gives an inlined lambda, or the call of another local function object.
pub const UNSCOPED_CALL: &str = "operator()";

/// Whether a scope is a closure, as gcc, clang and rustc spell one.
fn is_closure(scope: &str) -> bool {
    ["{lambda", "$_", "{{closure", "{closure"].iter().any(|start| scope.starts_with(start))
}

/// Whether a name is that of a C++ lambda's `operator()`, for which the short name is the clearer one.
pub fn is_closure_call(name: &str) -> bool {
    name.contains("::operator()") && short_name(name).rsplit("::").next().is_some_and(is_closure)
}

/// The last two scopes, without template arguments, parameters or return type. A closure keeps the function that it is
/// written in, since its own name says nothing.
pub fn short_name(name: &str) -> String {
    if name.starts_with('[') {
        return name.into();
    }
    let outline = outline(name).replace(" const::", "::");
    let (path, operator) = path_and_operator(without_copy_suffix(&outline));
    let mut scopes: Vec<&str> = path.split("::").filter(|scope| !scope.is_empty()).collect();
    scopes.extend(Some(operator.trim_end_matches([' ', '&']).trim_end_matches(" const")).filter(|it| !it.is_empty()));
    if matches!(scopes[..], [.., closure, UNSCOPED_CALL] if is_closure(closure)) {
        scopes.pop();
    }
    while matches!(scopes[..], [.., outer, inner] if is_closure(outer) && is_closure(inner)) {
        scopes.remove(scopes.len() - 2);
    }
    match scopes[scopes.len().saturating_sub(2)..].join("::") {
        short if short.is_empty() => name.into(),
        short => short,
    }
}

/// Cuts off what gcc adds to the name of a whole copy of a function. `.part` and `.cold` stay, since those are pieces.
pub fn without_copy_suffix(name: &str) -> &str {
    let suffix = [".lto_priv.", ".isra.", ".constprop."].into_iter().filter_map(|suffix| name.find(suffix)).min();
    let is_last_word = |&at: &usize| !name[at..].contains([' ', ']']);
    &name[..suffix.filter(is_last_word).unwrap_or(name.len())]
}

/// Splits what `outline` returns into the scoped name, without its return type, and the operator's name if any.
pub fn path_and_operator(outline: &str) -> (&str, &str) {
    let (path, operator) = outline.split_at(operator_position(outline).unwrap_or(outline.len()));
    let is_qualifier = |word: &&str| ["const", "volatile", "&", "&&"].contains(word);
    (path.rsplit(' ').find(|word| !is_qualifier(word)).unwrap_or_default(), operator)
}

/// Every scope and the return type, without template arguments or parameters.
pub fn outline(name: &str) -> String {
    without_brackets(&name.replace("(anonymous namespace)::", ""))
}

/// Where the last scope starts, if it is an operator, whose name may hold spaces.
fn operator_position(outline: &str) -> Option<usize> {
    let position = outline.rfind("operator")?;
    let (before, after) = (&outline[..position], &outline[position + "operator".len()..]);
    let is_in_word = |each: char| each.is_alphanumeric() || each == '_';
    (!before.ends_with(is_in_word) && !after.starts_with(is_in_word) && !after.contains("::")).then_some(position)
}

fn without_brackets(name: &str) -> String {
    const OPERATORS: [&str; 12] = ["()", "[]", "<=>", "<<=", ">>=", "<<", ">>", "<=", ">=", "->", "<", ">"];
    // Rust's `<Type as Trait>::method` is known by its type.
    let mut rest = if name.starts_with('<') && name.contains(">::") { &name[1..] } else { name };
    let (mut outline, mut depth, mut is_in_type) = (String::new(), 0_usize, rest.len() < name.len());
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        let operator =
            rest.strip_prefix("operator").and_then(|after| OPERATORS.iter().find(|it| after.starts_with(**it)));
        match (operator, next) {
            (Some(symbol), _) => {
                length = "operator".len() + symbol.len();
                outline.extend((depth == 0).then_some(&rest[..length]));
            }
            (_, '-') if rest.starts_with("->") => length = 2,
            (_, ' ') if depth == 0 && is_in_type && rest.starts_with(" as ") => (depth, is_in_type) = (1, false),
            (_, '<' | '(' | '[') => depth += 1,
            (_, '>' | ')' | ']') => depth = depth.saturating_sub(1),
            _ => outline.extend((depth == 0).then_some(next)),
        }
        rest = &rest[length..];
    }
    outline.trim().into()
}

#[test]
fn names_keep_their_last_two_scopes() {
    for (name, short) in [
        ("main", "main"),
        ("parse.part.0", "parse.part.0"),
        ("parse.part.0.isra.0.lto_priv.1", "parse.part.0"),
        ("libc.so.6+0x1234", "libc.so.6+0x1234"),
        ("[12 nested calls folded]", "[12 nested calls folded]"),
        ("<signal handler called>", "<signal handler called>"),
        ("store::Table<int>::put(int) [clone .cold]", "Table::put"),
        ("void std::vector<std::pair<int, int> >::emplace_back<int&>(int&)", "vector::emplace_back"),
        ("(anonymous namespace)::flush(void (*)(int)) const &", "flush"),
        ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}"),
        ("Pool::size() const::$_0::operator()() const", "size::$_0"),
        ("app::serve::{{closure}}::{{closure}}", "serve::{{closure}}"),
        ("Hash::operator()(int) const", "Hash::operator()"),
        ("Job::operator()() const::{lambda()#1}::run()", "{lambda#1}::run"),
        ("bool geo::operator< <int>(geo::Point<int>, geo::Point<int>)", "geo::operator<"),
        ("std::unique_ptr<Job>::operator->() const", "unique_ptr::operator->"),
        ("operator new[](unsigned long)", "operator new"),
        ("lexer::read_operator(char)", "lexer::read_operator"),
        ("<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop", "Vec::drop"),
        ("core::ptr::drop_in_place::<fn() -> u8>", "ptr::drop_in_place"),
    ] {
        assert_eq!(short_name(name), short);
    }
}
