//! Parses Rust's v0 symbol mangling (RFC 2603) into a syntax tree.
//!
//! `rustc-demangle` only prints, and omits the module of an `impl`, which the legacy spelling needs.
//! Structured constants, which are unstable, are not parsed.

use std::rc::Rc;

use rustc_hash::FxHashMap;

/// Nesting limit, which bounds the parser's stack. `rustc-demangle` has the same one.
const MAX_DEPTH: usize = 500;

/// A path, a type or a generic argument.
pub enum Node {
    Crate(String),
    /// `namespace` is `C` for a closure, `S` for a shim and a lowercase letter for a named item.
    Nested {
        namespace: u8,
        parent: Rc<Node>,
        name: String,
    },
    Impl {
        module: Rc<Node>,
        self_type: Rc<Node>,
        trait_path: Option<Rc<Node>>,
    },
    /// The parent of an item that is defined in this trait itself, such as a default method.
    TraitDefinition(Rc<Node>),
    Generic {
        path: Rc<Node>,
        arguments: Vec<Rc<Node>>,
    },
    Primitive(&'static str),
    /// A reference or a raw pointer, with the text that precedes its target.
    Pointer(&'static str, Rc<Node>),
    /// An array with its length, or a slice.
    Sequence(Rc<Node>, Option<Rc<Node>>),
    Tuple(Vec<Rc<Node>>),
    FunctionPointer {
        qualifiers: String,
        parameters: Vec<Rc<Node>>,
        result: Rc<Node>,
    },
    TraitObject(Vec<Rc<Node>>),
    /// An integer, a `bool` or a `char`. `None` is a placeholder.
    Constant(Option<u128>),
    Lifetime,
}

/// Returns the path that `symbol` names. The instantiating crate and any suffix are ignored.
pub fn parse_symbol(symbol: &str) -> Option<Rc<Node>> {
    let text = symbol.strip_prefix("_R")?;
    Parser { text, offset: 0, depth: 0, nodes: FxHashMap::default() }.parse_node()
}

struct Parser<'a> {
    text: &'a str,
    offset: usize,
    depth: usize,
    /// The nodes parsed so far by their start offset, for back references.
    nodes: FxHashMap<usize, Rc<Node>>,
}

impl Parser<'_> {
    fn read_byte(&mut self) -> Option<u8> {
        let byte = *self.text.as_bytes().get(self.offset)?;
        self.offset += 1;
        Some(byte)
    }

    fn skip_byte(&mut self, expected: u8) -> bool {
        let matches = self.text.as_bytes().get(self.offset) == Some(&expected);
        self.offset += usize::from(matches);
        matches
    }

    /// Reads the digits up to the next underscore, and skips it.
    fn read_digits(&mut self) -> Option<&str> {
        let (digits, _) = self.text.get(self.offset..)?.split_once('_')?;
        self.offset += digits.len() + 1;
        Some(digits)
    }

    /// Skips a base-62 number that is introduced by `tag`, if one follows.
    fn skip_tagged_number(&mut self, tag: u8) -> Option<()> {
        if self.skip_byte(tag) {
            self.read_digits()?;
        }
        Some(())
    }

    fn parse_back_reference(&mut self) -> Option<Rc<Node>> {
        const DIGITS: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
        let digits = self.read_digits()?;
        let value = digits
            .chars()
            .try_fold(0_usize, |value, digit| value.checked_mul(62)?.checked_add(DIGITS.find(digit)?))?;
        let offset = value.checked_add(usize::from(!digits.is_empty()))?;
        self.nodes.get(&offset).cloned()
    }

    fn parse_identifier(&mut self) -> Option<String> {
        self.skip_tagged_number(b's')?;
        let start = self.offset;
        let is_punycode = self.skip_byte(b'u');
        let rest = self.text.get(self.offset..)?;
        let digit_count =
            if rest.starts_with('0') { 1 } else { rest.bytes().take_while(u8::is_ascii_digit).count() };
        let length: usize = rest[..digit_count].parse().ok()?;
        self.offset += digit_count;
        self.skip_byte(b'_');
        let name = self.text.get(self.offset..self.offset.checked_add(length)?)?;
        self.offset += length;
        if !is_punycode {
            return Some(name.to_owned());
        }
        let crate_symbol = format!("_RC{}", &self.text[start..self.offset]);
        Some(format!("{:#}", rustc_demangle::try_demangle(&crate_symbol).ok()?))
    }

    /// Parses items up to the terminator `E`.
    fn parse_list(&mut self, parse_item: fn(&mut Self) -> Option<Rc<Node>>) -> Option<Vec<Rc<Node>>> {
        let mut items = Vec::new();
        while !self.skip_byte(b'E') {
            items.push(parse_item(self)?);
        }
        Some(items)
    }

    fn parse_node(&mut self) -> Option<Rc<Node>> {
        let start = self.offset;
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        let node = match self.read_byte()? {
            b'B' => self.parse_back_reference()?,
            b'K' => self.parse_constant()?,
            b'W' => {
                let base_type = self.parse_node()?;
                self.parse_pattern()?;
                base_type
            }
            tag => Rc::new(self.parse_tagged_node(tag)?),
        };
        self.depth -= 1;
        self.nodes.insert(start, node.clone());
        Some(node)
    }

    fn parse_tagged_node(&mut self, tag: u8) -> Option<Node> {
        Some(match tag {
            b'C' => Node::Crate(self.parse_identifier()?),
            b'N' => Node::Nested {
                namespace: self.read_byte()?,
                parent: self.parse_node()?,
                name: self.parse_identifier()?,
            },
            b'M' | b'X' => {
                self.skip_tagged_number(b's')?;
                Node::Impl {
                    module: self.parse_node()?,
                    self_type: self.parse_node()?,
                    trait_path: if tag == b'X' { Some(self.parse_node()?) } else { None },
                }
            }
            b'Y' => {
                self.parse_node()?;
                Node::TraitDefinition(self.parse_node()?)
            }
            b'I' => Node::Generic { path: self.parse_node()?, arguments: self.parse_list(Self::parse_node)? },
            b'L' => self.read_digits().map(|_| Node::Lifetime)?,
            b'R' | b'Q' => {
                self.skip_tagged_number(b'L')?;
                Node::Pointer(if tag == b'R' { "&" } else { "&mut " }, self.parse_node()?)
            }
            b'P' => Node::Pointer("*const ", self.parse_node()?),
            b'O' => Node::Pointer("*mut ", self.parse_node()?),
            b'A' => Node::Sequence(self.parse_node()?, Some(self.parse_constant()?)),
            b'S' => Node::Sequence(self.parse_node()?, None),
            b'T' => Node::Tuple(self.parse_list(Self::parse_node)?),
            b'F' => self.parse_function_pointer()?,
            b'D' => {
                self.skip_tagged_number(b'G')?;
                let traits = self.parse_list(Self::parse_trait_bound)?;
                self.skip_tagged_number(b'L')?;
                Node::TraitObject(traits)
            }
            _ => Node::Primitive(get_primitive_name(tag)?),
        })
    }

    fn parse_function_pointer(&mut self) -> Option<Node> {
        self.skip_tagged_number(b'G')?;
        let mut qualifiers = String::from(if self.skip_byte(b'U') { "unsafe " } else { "" });
        if self.skip_byte(b'K') {
            let abi = if self.skip_byte(b'C') { "C".into() } else { self.parse_identifier()? };
            qualifiers += &format!("extern \"{}\" ", abi.replace('_', "-"));
        }
        let parameters = self.parse_list(Self::parse_node)?;
        Some(Node::FunctionPointer { qualifiers, parameters, result: self.parse_node()? })
    }

    /// Returns the trait. The bindings of its associated types are skipped.
    fn parse_trait_bound(&mut self) -> Option<Rc<Node>> {
        let path = self.parse_node()?;
        while self.skip_byte(b'p') {
            self.parse_identifier()?;
            self.parse_node()?;
        }
        Some(path)
    }

    fn parse_constant(&mut self) -> Option<Rc<Node>> {
        let start = self.offset;
        let constant = match self.read_byte()? {
            b'B' => self.parse_back_reference()?,
            b'p' => Rc::new(Node::Constant(None)),
            tag if b"abchijlmnostxy".contains(&tag) => {
                Rc::new(Node::Constant(u128::from_str_radix(self.read_digits()?, 16).ok()))
            }
            _ => return None,
        };
        self.nodes.insert(start, constant.clone());
        Some(constant)
    }

    /// Skips the pattern of a pattern type: a range, `!null`, or alternatives of ranges.
    fn parse_pattern(&mut self) -> Option<()> {
        let has_alternatives = self.skip_byte(b'O');
        loop {
            match self.read_byte()? {
                b'R' => self.parse_constant().and(self.parse_constant()).map(drop)?,
                b'N' => {}
                _ => return None,
            }
            if !has_alternatives || self.skip_byte(b'E') {
                return Some(());
            }
        }
    }
}

#[rustfmt::skip]
fn get_primitive_name(tag: u8) -> Option<&'static str> {
    Some(match tag {
        b'a' => "i8", b's' => "i16", b'l' => "i32", b'x' => "i64", b'n' => "i128", b'i' => "isize",
        b'h' => "u8", b't' => "u16", b'm' => "u32", b'y' => "u64", b'o' => "u128", b'j' => "usize",
        b'f' => "f32", b'd' => "f64", b'b' => "bool", b'c' => "char", b'e' => "str",
        b'u' => "()", b'z' => "!", b'p' => "_", b'v' => "...",
        _ => return None,
    })
}
