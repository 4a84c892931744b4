//! Prints a v0 symbol as rustc's legacy mangling spelled the same item.
//!
//! Reports, suppressions and saved invariants name functions, so a name must not depend on the mangling.
//! A legacy name describes the definition (`Stack<T>::push`), and a v0 name one instantiation
//! (`<Stack<i32>>::push`). The names of type parameters come from DWARF. Without it the type arguments
//! stay concrete. DWARF has no const parameters, so a const argument of an `impl` is taken for one.

use std::rc::Rc;

use super::TypeParameter;
use super::v0::Node;

/// Back references can make a name exponentially longer than its symbol. Nodes past this count print as `_`.
const MAX_NODE_COUNT: usize = 1000;
/// Default type arguments of the standard library, which v0 symbols omit and DWARF names include.
const DEFAULT_ARGUMENTS: [&str; 2] = ["Global", "RandomState"];

/// `type_parameters` are those of the function: first its `impl`'s, then its own.
pub fn format_path(path: &Node, type_parameters: &[TypeParameter]) -> String {
    let impl_parameter_count = type_parameters.len().saturating_sub(count_function_type_arguments(path));
    let parameters = (type_parameters[..impl_parameter_count].iter())
        .map(|parameter| Parameter {
            name: &parameter.name,
            type_words: split_type_name(&parameter.type_name),
            is_default: DEFAULT_ARGUMENTS.contains(&&*parameter.type_name),
            is_used: false,
        })
        .collect();
    let mut printer = Printer { parameters, ..Printer::default() };
    match path {
        // Legacy names of drop glue are the only ones that include a function's type argument.
        Node::Generic { path: function, .. } if is_drop_glue(function) => printer.format_type(path),
        _ => printer.format_item(path),
    }
}

struct Parameter<'a> {
    name: &'a str,
    type_words: Vec<&'a str>,
    is_default: bool,
    is_used: bool,
}

#[derive(Default)]
struct Printer<'a> {
    parameters: Vec<Parameter<'a>>,
    node_count: usize,
    is_in_impl: bool,
}

impl Printer<'_> {
    /// Formats the path of an item, without the generic arguments of its components.
    fn format_item(&mut self, path: &Node) -> String {
        self.node_count += 1;
        match path {
            _ if self.node_count > MAX_NODE_COUNT => "_".into(),
            Node::Crate(name) => name.clone(),
            Node::Nested { namespace, parent, name } => {
                let parent = self.format_item(parent);
                match namespace {
                    b'C' => parent + "::{{closure}}",
                    b'K' | b'k' => parent + "::{{constant}}",
                    b'S' => format!("{parent}{{{{{}.shim}}}}", name.split('_').next().unwrap_or_default()),
                    _ if name.is_empty() => parent,
                    _ => format!("{parent}::{name}"),
                }
            }
            Node::Impl { module, self_type, trait_path } => {
                self.format_impl(module, self_type, trait_path.as_deref())
            }
            Node::Generic { path, .. } | Node::TraitDefinition(path) => self.format_item(path),
            _ => self.format_type(path),
        }
    }

    /// An `impl` is named by its module unless that module also defines the type or the trait.
    fn format_impl(&mut self, module: &Node, self_type: &Node, trait_path: Option<&Node>) -> String {
        let module_name = self.format_item(module);
        self.is_in_impl = true;
        let mut type_name = self.format_type(self_type);
        let trait_name = trait_path.map(|path| self.format_type(path));
        self.is_in_impl = false;
        // `Vec<T,A>` is mangled as `Vec<T>` if `A` has its default value.
        for parameter in self.parameters.iter().filter(|each| each.is_default && !each.is_used) {
            if let Some(end) = type_name.rfind('>') {
                type_name.insert_str(end, &format!(",{}", parameter.name));
            }
        }

        // A blanket `impl` has a parameter in place of the type.
        let definitions = [type_name.contains("::").then_some(self_type), trait_path];
        let is_colocated = (definitions.into_iter().flatten().filter_map(find_defining_module))
            .any(|defining| self.format_item(defining) == module_name);
        match (is_colocated, trait_name) {
            (false, None) => format!("{module_name}::<impl {type_name}>"),
            (false, Some(trait_name)) => format!("{module_name}::<impl {trait_name} for {type_name}>"),
            (true, Some(trait_name)) => format!("<{type_name} as {trait_name}>"),
            (true, None) if matches!(self_type, Node::Nested { .. } | Node::Generic { .. }) => type_name,
            (true, None) => format!("<{type_name}>"),
        }
    }

    fn format_type(&mut self, node: &Node) -> String {
        self.node_count += 1;
        if self.node_count > MAX_NODE_COUNT {
            return "_".into();
        }
        if let Some(name) = self.take_parameter_name(node) {
            return name;
        }
        match node {
            Node::Generic { path, arguments } => match self.format_list(arguments, ",") {
                list if list.is_empty() => self.format_item(path),
                list => format!("{}<{list}>", self.format_item(path)),
            },
            Node::Primitive(name) => (*name).into(),
            Node::Pointer(prefix, target) => format!("{prefix}{}", self.format_type(target)),
            Node::Sequence(element, length) => {
                let element = self.format_type(element);
                match length.as_deref() {
                    None => format!("[{element}]"),
                    Some(_) if self.parameters.iter().any(|each| each.name == element) => {
                        format!("[{element}; N]")
                    }
                    Some(Node::Constant(Some(length))) => format!("[{element}; {length}]"),
                    Some(_) => format!("[{element}; _]"),
                }
            }
            Node::Tuple(fields) if fields.len() == 1 => format!("({},)", self.format_list(fields, ",")),
            Node::Tuple(fields) => format!("({})", self.format_list(fields, ",")),
            Node::FunctionPointer { qualifiers, parameters, result } => {
                let signature = format!("{qualifiers}fn({})", self.format_list(parameters, ","));
                match &**result {
                    Node::Primitive("()") => signature,
                    result => format!("{signature} .> {}", self.format_type(result)),
                }
            }
            Node::TraitObject(traits) => format!("dyn {}", self.format_list(traits, "+")),
            Node::Constant(Some(value)) if !self.is_in_impl => format!("{value}_usize"),
            Node::Constant(_) | Node::Lifetime => "_".into(),
            Node::Crate(_) | Node::Nested { .. } | Node::Impl { .. } | Node::TraitDefinition(_) => {
                self.format_item(node)
            }
        }
    }

    fn format_list(&mut self, nodes: &[Rc<Node>], separator: &str) -> String {
        let nodes = nodes.iter().filter(|node| !matches!(***node, Node::Lifetime));
        nodes.map(|node| self.format_type(node)).collect::<Vec<_>>().join(separator)
    }

    /// Returns the name of a parameter whose argument is `node`. Of several, the first unused one is taken.
    fn take_parameter_name(&mut self, node: &Node) -> Option<String> {
        if self.parameters.is_empty() || matches!(node, Node::Constant(_)) {
            return None;
        }
        let mut words = Vec::new();
        collect_type_words(node, &mut words, &mut 0);
        // An array's DWARF entry has no name.
        let is_array = matches!(node, Node::Sequence(_, Some(_)));
        let words = truncate_at_closure(words);
        let matches = |each: &&mut Parameter| {
            !each.is_default && (each.type_words == words || is_array && each.type_words.is_empty())
        };
        let parameter = self.parameters.iter_mut().filter(matches).min_by_key(|each| each.is_used)?;
        parameter.is_used = true;
        Some(parameter.name.to_owned())
    }
}

fn is_drop_glue(path: &Node) -> bool {
    matches!(path, Node::Nested { parent, name, .. } if ["drop_in_place", "drop_glue"].contains(&&**name)
        && matches!(&**parent, Node::Nested { name, .. } if name == "ptr"))
}

/// Counts the type arguments of the functions in `path`, which excludes those of an `impl`.
fn count_function_type_arguments(path: &Node) -> usize {
    let ancestors = std::iter::successors(Some(path), |node| match node {
        Node::Generic { path: parent, .. } | Node::Nested { parent, .. } => Some(parent),
        _ => None,
    });
    let arguments = ancestors.flat_map(|node| match node {
        Node::Generic { arguments, .. } => &arguments[..],
        _ => &[],
    });
    arguments.filter(|argument| !matches!(***argument, Node::Lifetime | Node::Constant(_))).count()
}

/// Returns the module that defines the principal named type or trait of `node`.
fn find_defining_module(node: &Node) -> Option<&Node> {
    let mut components = std::iter::successors(Some(node), |node| match node {
        Node::Generic { path: inner, .. } | Node::Pointer(_, inner) | Node::Sequence(inner, _) => Some(inner),
        Node::Tuple(nodes) | Node::TraitObject(nodes) => {
            nodes.iter().map(|node| &**node).find(|node| !matches!(node, Node::Primitive(_)))
        }
        _ => None,
    });
    components.find_map(|node| match node {
        Node::Nested { parent, .. } => Some(&**parent),
        _ => None,
    })
}

/// Appends the words that [`split_type_name`] gives for the DWARF name of the type `node`.
fn collect_type_words<'a>(node: &'a Node, words: &mut Vec<&'a str>, node_count: &mut usize) {
    *node_count += 1;
    let (word, children): (_, Vec<_>) = match node {
        _ if *node_count > MAX_NODE_COUNT => return,
        Node::Nested { namespace: b'C', .. } => (Some("{"), Vec::new()),
        Node::Nested { name, .. } => (Some(&**name), Vec::new()),
        Node::Primitive("()") => (Some("("), Vec::new()),
        Node::Primitive(name) => (Some(*name), Vec::new()),
        Node::Generic { path, arguments } => (None, [path].into_iter().chain(arguments).collect()),
        Node::Pointer(prefix, target) => (Some(&prefix[..1]), vec![target]),
        Node::Sequence(element, _) => (Some("["), vec![element]),
        Node::Tuple(fields) => (Some("("), fields.iter().collect()),
        Node::FunctionPointer { .. } | Node::TraitObject(_) => (Some("{"), Vec::new()),
        _ => (None, Vec::new()),
    };
    words.extend(word.filter(|word| !DEFAULT_ARGUMENTS.contains(word)));
    children.into_iter().for_each(|child| collect_type_words(child, words, node_count));
}

/// Splits a DWARF type name into unqualified type names and opening punctuation. `{` stands for a closure,
/// a function pointer or a trait object.
fn split_type_name(name: &str) -> Vec<&str> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut words = Vec::new();
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        let length =
            if is_in_word(first) { rest.find(|each| !is_in_word(each)) } else { Some(first.len_utf8()) };
        let word;
        (word, rest) = rest.split_at(length.unwrap_or(rest.len()));
        let is_ignored = rest.starts_with("::")
            || first.is_ascii_digit()
            || ["mut", "const", "true", "false"].contains(&word)
            || DEFAULT_ARGUMENTS.contains(&word);
        match word {
            "(" if rest.starts_with("dyn ") => {}
            "dyn" | "fn" | "unsafe" | "extern" => words.push("{"),
            _ if !is_ignored && (is_in_word(first) || "&*[({!".contains(first)) => words.push(word),
            _ => {}
        }
    }
    truncate_at_closure(words)
}

/// DWARF and v0 spell the inside of a closure's type differently, so types are compared only up to one.
fn truncate_at_closure(mut words: Vec<&str>) -> Vec<&str> {
    words.truncate(words.iter().position(|word| *word == "{").map_or(words.len(), |index| index + 1));
    words
}
