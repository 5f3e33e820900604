//! Where each version of CPython keeps what is read of it, on a 64-bit CPU. The numbers are byte offsets.
//!
//! From 3.13 the process has most of them in a table, `_Py_DebugOffsets`. For the earlier versions they are `offsetof`
//! in the headers, and hold for every patch release.

use crate::base::bytes::Fields;
use crate::read::target::Memory;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The 11 of 3.11.
    pub minor: u8,
    pub is_free_threaded: bool,
    /// The size of the header with which every object begins. Its last word is the type.
    pub header: u64,
    /// In the runtime's state.
    pub first_interpreter: u64,
    /// In an interpreter's state.
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub gil: GilHome,
    pub thread: ThreadLayout,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub tuple_items: u64,
    /// Where the characters of a string begin if they are all ASCII.
    pub ascii_characters: u64,
}

#[derive(Clone, Copy)]
pub enum GilHome {
    InRuntime(u64),
    /// Each interpreter's state has a pointer to its GIL.
    PointedTo(u64),
}

#[derive(Clone, Copy)]
pub struct ThreadLayout {
    pub next: u64,
    /// The thread's `pthread_t`.
    pub id: u64,
    pub kernel_id: Option<u64>,
    /// The innermost frame. In 3.11 and 3.12 it is the innermost `_PyCFrame`, which has the frame.
    pub current: u64,
}

#[derive(Clone, Copy)]
pub struct FrameLayout {
    pub previous: u64,
    pub code: u64,
    pub globals: u64,
    /// A pointer to the present instruction, or in 3.10 its number.
    pub instruction: u64,
    /// One byte that says what holds the frame. 3.10 has none.
    pub owner: u64,
    /// The variables, and after them the stack of operands.
    pub slots: u64,
    /// In a free-threaded build: which thread's copy of the instructions the frame runs.
    pub copy_index: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct CodeLayout {
    pub flags: u64,
    /// The number of positional arguments. That of the keyword-only ones is two `int`s further on.
    pub argument_count: u64,
    pub first_line: u64,
    pub variable_names: u64,
    pub file: u64,
    pub name: u64,
    pub line_table: u64,
    /// Not in 3.10, which keeps the instructions in another object.
    pub instructions: u64,
    /// In a free-threaded build: the threads' copies of the instructions.
    pub copies: Option<u64>,
}

const V3_10: Layout = Layout {
    minor: 10,
    is_free_threaded: false,
    header: 16,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    gil: GilHome::InRuntime(352),
    thread: ThreadLayout { next: 8, id: 176, kernel_id: None, current: 24 },
    frame: FrameLayout { previous: 24, code: 32, globals: 48, instruction: 96, owner: 0, slots: 352, copy_index: None },
    code: CodeLayout {
        flags: 36,
        argument_count: 16,
        first_line: 40,
        variable_names: 72,
        file: 104,
        name: 112,
        line_table: 120,
        instructions: 0,
        copies: None,
    },
    tuple_items: 24,
    ascii_characters: 48,
};

const V3_11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    first_thread: 16,
    gil: GilHome::InRuntime(360),
    thread: ThreadLayout { next: 8, id: 152, kernel_id: Some(160), current: 56 },
    frame: FrameLayout { previous: 48, code: 32, globals: 8, instruction: 56, owner: 69, slots: 72, copy_index: None },
    code: CodeLayout {
        flags: 48,
        argument_count: 56,
        first_line: 72,
        variable_names: 96,
        file: 112,
        name: 120,
        line_table: 136,
        instructions: 184,
        copies: None,
    },
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    gil: GilHome::PointedTo(384),
    thread: ThreadLayout { next: 8, id: 136, kernel_id: Some(144), current: 56 },
    frame: FrameLayout { previous: 8, code: 0, globals: 24, instruction: 56, owner: 70, slots: 72, copy_index: None },
    code: CodeLayout { argument_count: 52, first_line: 68, instructions: 192, ..V3_11.code },
    ascii_characters: 40,
    ..V3_11
};

/// The groups of `_Py_DebugOffsets` in their order, up to the last that is needed. `name+14` is there from 3.14 on.
/// Each group begins with the size of the struct that it describes.
const TABLE: [(&str, &str); 16] = [
    ("runtime", "size finalizing interpreters_head"),
    (
        "interpreter",
        "size id next threads_head threads_main+14 gc imports_modules sysdict builtins ceval_gil gil gil_enabled \
         gil_locked gil_holder code_generation+14 tlbc_generation+14",
    ),
    (
        "thread",
        "size prev next interp current_frame base_frame+15 last_profiled_frame+15 last_profiled_frame_seq+15 thread_id \
         native_thread_id datastack_chunk status holds_gil+15 gil_requested+15 current_exception+15 exc_state+15",
    ),
    ("exception", "exc_value+15"),
    ("frame", "size previous executable instr_ptr localsplus owner stackpointer+14 tlbc_index+14"),
    (
        "code",
        "size filename name qualname linetable firstlineno argcount localsplusnames localspluskinds co_code_adaptive \
         co_tlbc+14",
    ),
    ("object", "size ob_type"),
    ("type", "size tp_name tp_repr tp_flags tp_basicsize+15 tp_dictoffset+15"),
    ("heap_type", "size+15 ht_cached_keys+15"),
    ("tuple", "size ob_item ob_size"),
    ("list", "size ob_item ob_size"),
    ("set", "size+14 used+14 table+14 mask+14"),
    ("dict", "size ma_keys ma_values"),
    ("float", "size ob_fval"),
    ("long_and_bytes", "size lv_tag ob_digit bytes_size ob_size ob_sval"),
    ("unicode", "size state length asciiobject_size"),
];
const COOKIE: &[u8] = b"xdebugpy";
/// The cookie, the version, and whether the build is free-threaded.
const WORDS_BEFORE_GROUPS: usize = 3;
const MAX_TABLE_SIZE: usize = 1024;
const RELEASE_CANDIDATE: u8 = 0xc;

impl Layout {
    /// `version` is as in `sys.hexversion`, and `runtime` is the address of `_PyRuntime`. The error says what the
    /// interpreter is, such as `Python 3.16`.
    pub fn of(version: u32, runtime: u64, memory: &dyn Memory) -> Result<Self, String> {
        let [major, minor, _, release] = version.to_be_bytes();
        let name = format!("Python {major}.{minor}");
        // Structs change until the first release candidate.
        if release >> 4 < RELEASE_CANDIDATE {
            return Err(format!("an alpha or a beta of {name}"));
        }
        match (major, minor) {
            (3, 10) => Ok(V3_10),
            (3, 11) => Ok(V3_11),
            (3, 12) => Ok(V3_12),
            (3, 13..=15) => {
                let table = memory.read(runtime, MAX_TABLE_SIZE).ok().filter(|table| table.starts_with(COOKIE));
                match table.and_then(|table| Self::from_table(&table, minor)) {
                    Some(layout) if layout.is_free_threaded && minor != 14 => Err(format!("a free-threaded {name}")),
                    Some(layout) => Ok(layout),
                    None => Err(format!("a {name} whose table of offsets cannot be read")),
                }
            }
            _ => Err(name),
        }
    }

    fn from_table(table: &[u8], minor: u8) -> Option<Self> {
        const MAX_OFFSET: u64 = 1 << 20;
        let is_present = |field: &'static str| match field.split_once('+') {
            Some((name, since)) => since.parse().is_ok_and(|since: u8| since <= minor).then_some(name),
            None => Some(field),
        };
        let of_group = |&(group, fields): &(&'static str, &'static str)| {
            fields.split(' ').filter_map(is_present).map(move |field| (group, field))
        };
        let entries: Vec<(&str, &str)> = TABLE.iter().flat_map(of_group).collect();
        let get = |group: &str, field: &str| {
            let index = entries.iter().position(|&entry| entry == (group, field))?;
            table.u64_at(8 * (WORDS_BEFORE_GROUPS + index)).filter(|&offset| offset < MAX_OFFSET)
        };
        let (is_free_threaded, header) = (table.u64_at(16)? != 0, get("object", "size")?);
        // These lie far down the table, so they fit only if it has the entries that are expected before them.
        if get("object", "ob_type")? + 8 != header || get("unicode", "length")? != header {
            return None;
        }
        Some(Self {
            minor,
            is_free_threaded,
            header,
            first_interpreter: get("runtime", "interpreters_head")?,
            next_interpreter: get("interpreter", "next")?,
            first_thread: get("interpreter", "threads_head")?,
            gil: GilHome::PointedTo(get("interpreter", "ceval_gil")?),
            thread: ThreadLayout {
                next: get("thread", "next")?,
                id: get("thread", "thread_id")?,
                kernel_id: get("thread", "native_thread_id"),
                current: get("thread", "current_frame")?,
            },
            frame: FrameLayout {
                previous: get("frame", "previous")?,
                code: get("frame", "executable")?,
                globals: V3_12.frame.globals,
                instruction: get("frame", "instr_ptr")?,
                owner: get("frame", "owner")?,
                slots: get("frame", "localsplus")?,
                copy_index: if is_free_threaded { get("frame", "tlbc_index") } else { None },
            },
            code: CodeLayout {
                flags: get("code", "argcount")?.checked_sub(4)?,
                argument_count: get("code", "argcount")?,
                first_line: get("code", "firstlineno")?,
                variable_names: get("code", "localsplusnames")?,
                file: get("code", "filename")?,
                name: get("code", "name")?,
                line_table: get("code", "linetable")?,
                instructions: get("code", "co_code_adaptive")?,
                copies: if is_free_threaded { get("code", "co_tlbc") } else { None },
            },
            tuple_items: get("tuple", "ob_item")?,
            ascii_characters: get("unicode", "asciiobject_size")?,
        })
    }
}
