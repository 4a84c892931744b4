//! Finds the names in expanded code that nothing explains. Such a name is a macro from the compiler's command line or
//! from a header that was not found, and could be an atomic operation.
//!
//! A name is resolved if it is a keyword, a member, a name in the debug info, a symbol, a declaration in the stored
//! source, or a name of the C library. This misses an unseen macro that has the name of one of those.

use super::Site;
use super::expressions::is_unevaluated_operator;
use crate::origin::{has_prefix, is_listed};
use crate::source::{
    Kind, Token, follows_type, is_atomic_builtin, is_keyword, is_library_atomic_operation, partner,
};

const OTHER_KEYWORDS: &str = "void char short int long signed unsigned float double bool _Bool _Complex _Atomic \
    _Generic _Pragma _Thread_local __int128 __auto_type __label__ __volatile__ __restrict asm __asm __asm__ auto \
    register static extern inline typedef struct union enum class typename template operator this new delete try \
    using namespace constexpr mutable thread_local dynamic_cast typeid true false nullptr not and or co_await \
    co_return co_yield __real__ __imag__ __func__";

/// The C library's function-like macros, and its functions that compilers expand inline. None of them is atomic.
/// Mathematical functions are listed without the suffix `f` or `l`.
const C_LIBRARY_FUNCTIONS: &str = "assert assert_perror alloca va_start va_arg va_end va_copy setjmp sigsetjmp \
    MIN MAX TEMP_FAILURE_RETRY howmany roundup setbit clrbit isset isclr major minor makedev CMPLX CMPLXF \
    FD_SET FD_CLR FD_ISSET FD_ZERO CPU_SET CPU_CLR CPU_ISSET CPU_ZERO CPU_COUNT \
    S_ISREG S_ISDIR S_ISLNK S_ISCHR S_ISBLK S_ISFIFO S_ISSOCK \
    WIFEXITED WIFSIGNALED WIFSTOPPED WIFCONTINUED WEXITSTATUS WTERMSIG WSTOPSIG WCOREDUMP \
    CMSG_DATA CMSG_FIRSTHDR CMSG_NXTHDR CMSG_LEN CMSG_SPACE \
    INT8_C INT16_C INT32_C INT64_C UINT8_C UINT16_C UINT32_C UINT64_C \
    timeradd timersub timercmp timerclear timerisset pthread_cleanup_push pthread_cleanup_pop pthread_equal \
    htons htonl ntohs ntohl htobe16 htobe32 htobe64 htole16 htole32 htole64 be16toh be32toh be64toh le16toh le32toh \
    le64toh bswap_16 bswap_32 bswap_64 \
    memcpy memmove memset memcmp mempcpy memchr bzero bcopy bcmp strcpy strncpy stpcpy stpncpy strcat strncat strlen \
    strnlen strcmp strncmp strchr strrchr strstr strspn strcspn strpbrk strdup strdupa strndupa \
    malloc calloc realloc free abort exit atoi atol atoll atof gettext dgettext ngettext \
    printf fprintf sprintf snprintf puts fputs fputc fwrite getc putc getchar putchar getc_unlocked putc_unlocked \
    isalnum isalpha isascii isblank iscntrl isdigit isgraph islower isprint ispunct isspace isupper isxdigit tolower \
    toupper ffs abs labs llabs fabs sqrt cbrt pow exp exp2 log log2 log10 sin cos tan floor ceil trunc round rint lrint \
    nearbyint fmin fmax fma fmod ldexp copysign creal cimag conj signbit fpclassify isnan isinf isfinite isnormal";
const INTRINSIC_PREFIXES: &str = "__builtin_ _mm_ _mm256_ _mm512_";
const C_LIBRARY_OBJECTS: &str = "errno h_errno stdin stdout stderr NULL EOF";

/// Families of the system's constants and types. These excuse a name only within another macro or statement, and
/// never the name at the access's own position.
const CONSTANT_PREFIXES: &str = "__ATOMIC_ memory_order_ SIG_ SA_ O_ F_ S_I AT_ SEEK_ PROT_ MAP_ MADV_ AF_ PF_ SOCK_ \
    SOL_ SO_ MSG_ IPPROTO_ INADDR_ TCP_ EPOLL_ EFD_ CLOCK_ PTHREAD_ FUTEX_ SYS_ EXIT_ STDIN_ STDOUT_ STDERR_ LOG_ _SC_ M_";
/// Prefixes of constants that have no underscore, such as `SIGTERM`.
const ONE_WORD_PREFIXES: &str = "PRI SIG POLL EPOLL";
const CONSTANT_SUFFIXES: &str = "_t _MAX _MIN _EPSILON";
const CONSTANTS: &str = "BUFSIZ CHAR_BIT INFINITY NAN EPERM ENOENT ESRCH EINTR EIO EBADF ECHILD EAGAIN ENOMEM EACCES \
    EFAULT EBUSY EEXIST ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOSPC EPIPE EDOM ERANGE EDEADLK ENOSYS EWOULDBLOCK EOVERFLOW \
    ENOTSUP EOPNOTSUPP EADDRINUSE ECONNABORTED ECONNRESET ECONNREFUSED ENOBUFS ENOTCONN ETIMEDOUT EINPROGRESS ECANCELED";

/// How a name without arguments is used, which limits the accesses that a macro of that name could make.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// Its value is an operand, so it is not a store.
    Operand,
    /// It is an argument, or a branch of `?:`, `&&` or the comma operator.
    Subexpression,
    /// It is a statement, or has arguments.
    Statement,
}

impl Site<'_> {
    /// Returns the index and the usage of each unresolved name in `tokens`, except the system's constants.
    pub(super) fn list_unresolved_names(&self, tokens: &[Token]) -> Vec<(usize, Usage)> {
        let get_token = |index: usize| tokens.get(index).map(|token| (token.kind, &*token.text));
        let is_declared_here = |name: &str| {
            (0..tokens.len()).any(|index| tokens[index].is(name) && follows_type(&get_token, index))
        };
        let mut names = Vec::new();
        let mut index = 0;
        while let Some(token) = tokens.get(index) {
            if is_unevaluated_operator(&token.text) {
                index = partner(tokens, index + 1).unwrap_or(index).max(index);
            } else if self.is_unresolved(tokens, index) && !is_declared_here(&token.text) {
                names.extend(classify_usage(tokens, index).map(|usage| (index, usage)));
            }
            index += 1;
        }
        names
    }

    pub(super) fn is_unresolved(&self, tokens: &[Token], index: usize) -> bool {
        let name = &*tokens[index].text;
        let is_call = tokens.get(index + 1).is_some_and(|next| next.is("("));
        let is_qualified = index > 0
            && tokens[index - 1].is_any(&[".", "->", "::", "goto", "struct", "union", "enum"])
            || tokens.get(index + 1).is_some_and(|next| next.is("::"));
        if !tokens[index].is_word() || is_qualified || self.unit.is_rust() || self.context.has_all_macros() {
            return false;
        }
        let names = self.unit.names();
        let is_resolved = is_keyword(name)
            || is_listed(OTHER_KEYWORDS, name)
            || is_atomic_builtin(name)
            || is_library_atomic_operation(name)
            || is_c_library_name(name)
            || if is_call {
                names.is_callable(name) || self.is_callable_object(name)
            } else {
                names.contains(name)
            }
            || self.is_linked(name)
            || self.context.declares(name, is_call);
        !is_resolved
    }

    /// Whether `name` is a function pointer or, in C++, an object that is being constructed or called.
    fn is_callable_object(&self, name: &str) -> bool {
        let is_member = || self.find_variable("this").is_some() && !self.unit.find_members(name).is_empty();
        self.find_variable(name).is_some() || is_member()
    }

    /// glibc's headers redirect some functions to other symbols.
    fn is_linked(&self, name: &str) -> bool {
        let redirections = [("", ""), ("", "64"), ("__", "_chk"), ("__isoc99_", ""), ("__isoc23_", "")];
        redirections.iter().any(|(prefix, suffix)| self.module.links(&format!("{prefix}{name}{suffix}")))
    }
}

fn is_c_library_name(name: &str) -> bool {
    is_listed(C_LIBRARY_FUNCTIONS, name)
        || is_listed(C_LIBRARY_OBJECTS, name)
        || name.strip_suffix(['f', 'l']).is_some_and(|stem| is_listed(C_LIBRARY_FUNCTIONS, stem))
        || has_prefix(INTRINSIC_PREFIXES, name)
}

/// Returns `None` for the name at `index` if it is one of the system's constants, or the type in a declaration.
fn classify_usage(tokens: &[Token], index: usize) -> Option<Usage> {
    let name = &tokens[index].text;
    let (previous, next) = (index.checked_sub(1).map(|index| &tokens[index]), tokens.get(index + 1));
    if next.is_some_and(|next| next.is("(")) {
        return Some(Usage::Statement);
    }
    let is_constant = is_listed(CONSTANTS, name)
        || has_prefix(CONSTANT_PREFIXES, name)
        || has_prefix(ONE_WORD_PREFIXES, name) && !name.contains('_')
        || name.starts_with("__") && name.ends_with("__")
        || CONSTANT_SUFFIXES.split_ascii_whitespace().any(|suffix| name.ends_with(suffix));
    let is_specifier = next.is_some_and(|next| next.kind == Kind::Word && !is_keyword(&next.text));
    let lies_between = |before: &[&str], after: &[&str]| {
        previous.is_none_or(|token| token.is_any(before))
            && next.is_none_or(|token| token.is_word() || token.is_any(after))
    };
    if lies_between(&[";", "{", "}", ")", ":", "else", "do"], &[";", "}"]) && !is_specifier {
        Some(Usage::Statement)
    } else if is_constant || is_specifier {
        None
    } else if lies_between(&["(", ")", ",", "?", ":", "&&", "||", ";", "{"], &[")", ",", ":", ";"]) {
        Some(Usage::Subexpression)
    } else {
        Some(Usage::Operand)
    }
}
