//! The C++ exception that ended the program, by the Itanium ABI as libstdc++ and libc++abi follow it.
//!
//! Before either calls `std::terminate` it marks the exception as caught, which puts its header at the start of the
//! thread's `__cxa_eh_globals`. The header ends in the unwinder's part, and the thrown object follows that.

use super::{Function, Scene, bounded};
use crate::base::bytes::Fields;
use crate::model::inspection::UncaughtException;
use crate::read::image::{Module, ThreadLocals, demangle};
use crate::read::target::Arch;

/// The functions from which the runtime terminates the program because no handler may catch an exception.
pub(super) const GIVING_UP: &[&str] = &[
    "__cxa_throw",
    "__cxa_rethrow",
    "__cxa_rethrow_primary_exception",
    // `std::rethrow_exception` in libstdc++ and in libc++.
    "_ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE",
    "_ZSt17rethrow_exceptionSt13exception_ptr",
    "__cxa_call_terminate",
    "__cxa_call_unexpected",
    "__clang_call_terminate",
    "__gxx_personality_v0",
];
const UNWINDER: &[&str] =
    &["_Unwind_RaiseException", "_Unwind_RaiseException_Phase2", "_Unwind_Resume", "_Unwind_Resume_or_Rethrow"];
/// These call `std::terminate` for reasons of their own, whatever exception is current.
const OTHER_REASONS: &[&str] = &["__cxa_pure_virtual", "__cxa_deleted_virtual"];

/// Where one runtime keeps things in its headers.
struct Runtime {
    /// The unwinder's `exception_class`. Its last byte is 1 in the second header that `rethrow_exception` makes.
    class: &'static [u8; 8],
    class_offset: u64,
    /// In a second header, where the pointer to the thrown object is.
    object_offset: u64,
}

const RUNTIMES: [Runtime; 2] = [
    Runtime { class: b"GNUCC++\0", class_offset: 80, object_offset: 0 },
    Runtime { class: b"CLNGC++\0", class_offset: 96, object_offset: 8 },
];
const UNWIND_HEADER_SIZE: u64 = 32;
/// How far before the thrown object both runtimes keep the pointer to its `type_info`.
const TYPE_BEFORE_OBJECT: u64 = 112;
/// An upper bound on the size of glibc's `struct pthread`.
const DESCRIPTOR_SIZE: u64 = 2560;
const MAX_THREAD_LOCAL_SIZE: u64 = 1 << 20;
const MAX_BASES: usize = 256;

impl Scene<'_> {
    pub(super) fn exception(&self, thread: usize, functions: &[Function]) -> Option<UncaughtException> {
        let is_terminate = |function: &Function| function.is("_ZSt9terminatev");
        let giving_up = functions.iter().position(|function| function.is_one_of(GIVING_UP));
        // A crash within the unwinder, or at the throw itself, comes before the exception is marked.
        let giving_up = giving_up.filter(|&index| {
            functions[..index].iter().any(|inner| inner.is("abort") || is_terminate(inner))
                && !functions[..index].iter().any(|inner| inner.is_one_of(UNWINDER))
        });
        let last = giving_up.or_else(|| functions.iter().position(is_terminate))?;
        if functions.iter().any(|function| function.is_one_of(OTHER_REASONS)) {
            return None;
        }
        let runtimes = functions[..=last].iter().rev().filter_map(|function| function.module);
        let object = self.current_exception(self.process.threads[thread].registers.thread_pointer?, runtimes)?;
        let type_info = self.word(object.wrapping_sub(TYPE_BEFORE_OBJECT), 0)?;
        let mangled = self.type_name(type_info)?;
        let text = match mangled.as_str() {
            "PKc" | "Pc" => self.word(object, 0),
            _ => self.exception_base(type_info, object).and_then(|base| {
                // The virtual table of `std::exception` has its two destructors, and then `what`.
                self.returned_by_getter(self.word(self.word(base, 0)?, 2)?, base)
            }),
        };
        let type_name = demangle(&format!("_ZTS{mangled}"));
        Some(UncaughtException {
            object,
            type_name: type_name.strip_prefix("typeinfo name for ").map_or(mangled, String::from),
            text: text.and_then(|text| self.text_at(text)),
            was_caught: giving_up.is_none(),
        })
    }

    pub(super) fn word(&self, address: u64, index: u64) -> Option<u64> {
        self.memory.read_u64(address.wrapping_add(index.wrapping_mul(8))).ok()
    }

    /// The address of the thread's current exception object. No symbol tells where `__cxa_eh_globals` is, so the
    /// runtime's thread-local variables are searched for a pointer to an exception's header, and then the values of the
    /// thread's `pthread_key_t`s, which some builds of libc++abi use.
    fn current_exception<'m>(&self, thread_pointer: u64, runtimes: impl Iterator<Item = &'m Module>) -> Option<u64> {
        let words_at = |start: u64, size: u64| (0..size / 8).filter_map(move |index| self.word(start, index));
        let mut runtimes: Vec<&Module> = runtimes.collect();
        runtimes.dedup_by_key(|module| module.identity.range.start);
        let blocks = runtimes.into_iter().filter_map(|module| {
            let locals = ThreadLocals::of(module, self.image, self.memory, self.process.arch)?;
            let size = module.thread_local_size().min(MAX_THREAD_LOCAL_SIZE);
            Some(words_at(locals.start(thread_pointer, self.memory).ok()??, size))
        });
        let descriptor = match self.process.arch {
            Arch::X86_64 => thread_pointer,
            Arch::Aarch64 => thread_pointer.wrapping_sub(DESCRIPTOR_SIZE),
        };
        let behind_keys = words_at(descriptor, DESCRIPTOR_SIZE).filter_map(|value| self.word(value, 0));
        blocks.flatten().chain(behind_keys).find_map(|header| self.thrown_object(header))
    }

    fn thrown_object(&self, header: u64) -> Option<u64> {
        RUNTIMES.iter().find_map(|runtime| {
            let unwind_header = header.wrapping_add(runtime.class_offset);
            match self.word(unwind_header, 0)? ^ u64::from_be_bytes(*runtime.class) {
                0 => Some(unwind_header.wrapping_add(UNWIND_HEADER_SIZE)),
                1 => self.word(header.wrapping_add(runtime.object_offset), 0),
                _ => None,
            }
        })
    }

    /// The mangled name in a `type_info`, without the `*` that gcc puts before the names of types that are local to a
    /// file.
    pub(super) fn type_name(&self, type_info: u64) -> Option<String> {
        let address = self.word(type_info, 1)?;
        // If the name's memory was not saved, read it from the module's file, even an unverified one, as for function
        // names.
        let name = self.text_at(address).or_else(|| Some(bounded(self.image.code_at(address)?.until_nul())))?;
        Some(name.trim_start_matches('*').into())
    }

    /// The address of the object's `std::exception` part, if it has one.
    fn exception_base(&self, type_info: u64, object: u64) -> Option<u64> {
        const IS_VIRTUAL: i64 = 1;
        let mut pending = vec![(type_info, object)];
        for _ in 0..MAX_BASES {
            let (type_info, part) = pending.pop()?;
            if self.type_name(type_info)? == "St9exception" {
                return Some(part);
            }
            // A `type_info` is itself an object, whose own class says how its bases are listed.
            let class = self.word(self.word(type_info, 0)?.wrapping_sub(8), 0)?;
            match self.type_name(class)?.as_str() {
                "N10__cxxabiv121__vmi_class_type_infoE" => {
                    for base in 0..(self.word(type_info, 2)? >> 32).min(MAX_BASES as u64) {
                        let flags = self.word(type_info, 4 + 2 * base)? as i64;
                        let offset = match flags & IS_VIRTUAL {
                            0 => (flags >> 8) as u64,
                            _ => self.word(self.word(part, 0)?.wrapping_add_signed(flags >> 8), 0)?,
                        };
                        pending.push((self.word(type_info, 3 + 2 * base)?, part.wrapping_add(offset)));
                    }
                }
                // libstdc++ has a class of its own for the `type_info` of its stream errors.
                "N10__cxxabiv120__si_class_type_infoE" | "St19__iosfail_type_info" => {
                    pending.push((self.word(type_info, 2)?, part))
                }
                _ => {}
            }
        }
        None
    }
}
