//! An expression under construction, such as `coder->threads[2].state`.

use crate::demangle::stem;
use crate::dwarf::{Member, Type};
use crate::origin::is_listed;

/// Library types that stand for the one value they hold or point to. Any other is a container, and what
/// lies inside it goes by the container's name.
const TRANSPARENT: &str = "unique_ptr shared_ptr weak_ptr reference_wrapper optional atomic array pair tuple \
    Box Arc ArcInner Rc RcBox RcInner NonNull Unique Pin Option Some Result Ok Cell \
    RefCell UnsafeCell SyncUnsafeCell Ref RefMut Mutex MutexGuard RwLock RwLockReadGuard RwLockWriteGuard \
    OnceLock OnceCell LazyLock Data ManuallyDrop MaybeUninit MaybeDangling AtomicPtr";

#[derive(Clone)]
pub struct Path {
    text: String,
    /// The path stands for what `text` points to.
    indirect: bool,
    /// Rust follows pointers with a dot.
    rust: bool,
    /// The path has entered a container, and no longer grows.
    closed: bool,
}

impl Path {
    pub fn new(name: String, rust: bool) -> Path {
        Path { text: name, indirect: false, rust, closed: false }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn is_this(&self) -> bool {
        self.text == "this"
    }

    pub fn finish(&self) -> String {
        if self.indirect { format!("*{}", self.text) } else { self.text.clone() }
    }

    /// Steps into a member of `record`. The members of library types are left out.
    pub fn member(&self, record: &Type, member: &Member) -> Path {
        let Some(name) = member.name.as_deref() else { return self.clone() };
        if record.is_library() {
            let owner = record.name();
            if stem(&owner) != "pair" {
                let closes =
                    !owner.starts_with('_') && !owner.is_empty() && !is_listed(TRANSPARENT, stem(&owner));
                return Path { closed: self.closed || closes, ..self.clone() };
            }
        }
        // Compilers name captures `__count` and `_ref__count`, and tuple fields `__0`.
        match name.strip_prefix("_ref__").or_else(|| name.strip_prefix("__")) {
            Some(captured) if self.text.is_empty() => Path::new(captured.to_owned(), self.rust),
            None if self.text.is_empty() => Path::new(name.to_owned(), self.rust),
            Some(position) if self.rust => self.field(position),
            _ if is_vptr(name) => self.field("_vptr"),
            _ => self.field(name),
        }
    }

    fn field(&self, name: &str) -> Path {
        let separator = if self.indirect && !self.rust { "->" } else { "." };
        self.replaced(format!("{}{separator}{name}", self.text))
    }

    /// Steps into an element of an array.
    pub fn element(&self, index: u64) -> Path {
        self.replaced(format!("{}[{index}]", self.operand()))
    }

    pub fn dereference(&self) -> Path {
        if self.closed {
            return self.clone();
        }
        Path { text: self.operand(), indirect: true, ..self.clone() }
    }

    fn operand(&self) -> String {
        if self.indirect && !self.rust { format!("(*{})", self.text) } else { self.text.clone() }
    }

    fn replaced(&self, text: String) -> Path {
        if self.closed { self.clone() } else { Path { text, indirect: false, ..self.clone() } }
    }
}

/// gcc calls it `_vptr.Task`, and clang `_vptr$Task`.
pub fn is_vptr(member: &str) -> bool {
    member.starts_with("_vptr")
}
