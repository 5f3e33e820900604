//! Lookups that open only some units, against the addr2line crate and against sections that are read whole.

use std::borrow::Cow;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::{Object, ObjectSymbol, SymbolKind};
use tempfile::TempDir;

use super::{Cutting, DebugInfo, text_of};
use crate::read::image::lines::source_frames;
use crate::read::image::types::Types;
use crate::read::image::{
    Binary, Identity, Locator, Scope, Search, SourceFrame, Type, TypeQuery, Variable, debug_files,
};

/// Streams every compressed section, and makes each table a piece.
const FINE: Cutting = Cutting { most_kept_whole: 0, piece_size: 1 };

const SHARED: &str = "
    namespace bank { struct Vault; struct Twin; struct Nowhere; }
    struct Branch { bank::Vault *vault; bank::Twin *twin; bank::Nowhere *nowhere; };
    extern volatile int sink;
    inline __attribute__((always_inline)) int scaled(int value) { sink = value; return value * sink; }
    inline __attribute__((always_inline)) int summed(int count) {
        int sum = 0;
        for (int index = 0; index < count; index++) sum += scaled(index + sum);
        return sum;
    }
    int first(int), second(int);";

const SOURCES: [(&str, &str); 3] = [
    ("main", "volatile int sink; Branch branch; int main(int count, char **) { return first(summed(count)) + second(sink) + !branch.vault; }"),
    (
        "first",
        "namespace bank { struct Vault { long gold[3]; } vault; struct Twin { char tag; } small; }
         __attribute__((noinline)) int first(int count) { int kept = summed(count); return second(kept) + scaled(kept); }",
    ),
    (
        "second",
        "struct Vault { char tin; } tin; namespace bank { struct Twin { long tag; } large; }
         __attribute__((noinline)) int second(int count) { return summed(count) - summed(sink); }",
    ),
];

/// Leaves `program` in the folder. `after` runs once that is linked.
fn build(compiler: &str, after: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("shared.h"), SHARED).unwrap();
    for (name, source) in SOURCES {
        std::fs::write(folder.path().join(format!("{name}.cc")), format!("#include \"shared.h\"\n{source}")).unwrap();
    }
    let script = format!("set -e; {compiler} -w -O2 -g main.cc first.cc second.cc -o program; {after}");
    let output = Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    folder
}

fn open(path: &Path) -> Arc<Binary> {
    Binary::open(path).unwrap().into()
}

fn locator() -> Arc<Locator> {
    Locator::new(Search::default()).unwrap()
}

fn load(file: &Arc<Binary>, cutting: Cutting) -> DebugInfo {
    DebugInfo::load(file, &locator(), cutting).unwrap()
}

fn address_of(file: &Binary, symbol: &str) -> u64 {
    file.elf().unwrap().symbol_by_name(symbol).unwrap().address()
}

fn code_of(file: &Binary) -> Vec<u64> {
    let elf = file.elf().unwrap();
    let functions = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    functions.flat_map(|symbol| symbol.address()..symbol.address() + symbol.size()).collect()
}

fn frames_by_addr2line(file: &Binary, addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
    let supplement = debug_files::supplement(&locator(), file);
    let sections_of = |file: Option<&Binary>| {
        let section =
            |id: gimli::SectionId| file.and_then(|file| file.inflated_section(id.name())).map(Cow::into_owned);
        gimli::DwarfSections::load(|id| gimli::Result::Ok(section(id).unwrap_or_default())).unwrap()
    };
    let (own, shared) = (sections_of(Some(file)), sections_of(supplement.as_deref()));
    let dwarf: Dwarf<_> = own.borrow_with_sup(Some(&shared), |bytes| EndianSlice::new(bytes, LittleEndian));
    let context = addr2line::Context::from_dwarf(dwarf).unwrap();
    let frames_at = |&address| {
        let mut frames = context.find_frames(address).skip_all_loads().unwrap();
        let frames = std::iter::from_fn(|| frames.next().unwrap()).map(|frame| SourceFrame {
            function: frame.function.map(|function| function.raw_name().unwrap().into()),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line),
        });
        frames.collect()
    };
    addresses.iter().map(frames_at).collect()
}

#[track_caller]
fn assert_agrees_with_addr2line(file: &Arc<Binary>, addresses: &[u64], what: &str) {
    let expected = frames_by_addr2line(file, addresses);
    assert!(expected.iter().any(|frames| frames.len() >= 3), "{what} has no nested inlining");
    for info in [Cutting::USUAL, FINE].map(|cutting| load(file, cutting)) {
        for (&address, expected) in addresses.iter().zip(&expected) {
            assert_eq!(&source_frames(&info, address), expected, "{what} at {address:#x}");
        }
    }
}

const COMPRESS: &str = "objcopy --compress-debug-sections=zlib program";

#[test]
fn frames_are_those_of_addr2line_in_each_form() {
    let with_dwz = format!("cp program twin; dwz -m $PWD/common program twin; {COMPRESS}");
    let forms = [
        ("g++", ""),
        ("g++", COMPRESS),
        ("g++", "objcopy --compress-debug-sections=zlib-gnu program"),
        ("g++", "objcopy --remove-section .debug_aranges program"),
        ("g++", &with_dwz),
        ("g++ -gdwarf-4 -fdebug-types-section", COMPRESS),
        ("g++ -gdwarf64", COMPRESS),
        ("g++ -flto", COMPRESS),
        ("clang++", COMPRESS),
        ("clang++ -gdwarf-4 -ffunction-sections", ""),
    ];
    for (compiler, after) in forms {
        let folder = build(compiler, after);
        let file = open(&folder.path().join("program"));
        assert_agrees_with_addr2line(&file, &code_of(&file), &format!("{compiler}; {after}"));
    }
}

#[test]
fn frames_are_those_of_addr2line_in_the_c_library() {
    let path = Command::new("cc").arg("-print-file-name=libc.so.6").output().unwrap().stdout;
    let libc = open(Path::new(str::from_utf8(&path).unwrap().trim()));
    let identity = Identity { path: libc.path.clone(), build_id: None, range: 0..0, bias: 0, is_program: false };
    let file = debug_files::find(&locator(), &identity, Some(&libc)).expect("the C library's debug file");
    assert_agrees_with_addr2line(&file, &Vec::from_iter(code_of(&file).into_iter().step_by(211)), "libc");
}

#[test]
fn a_declared_struct_is_found_in_another_unit_unless_its_namesakes_differ() {
    for (compiler, cutting) in [("g++", Cutting::USUAL), ("g++", FINE), ("clang++", Cutting::USUAL), ("clang++", FINE)]
    {
        let folder = build(compiler, COMPRESS);
        let file = open(&folder.path().join("program"));
        let variable = Variable { address: address_of(&file, "branch"), is_thread_local: false };
        let branch = Type::find(&Types::new(load(&file, cutting)), TypeQuery::Variable(variable)).unwrap();
        let targets = ["vault", "twin", "nowhere"].map(|name| branch.member(name).unwrap().of_type.target().unwrap());
        let expected = [(Some(24), None), (None, Some("::bank::Twin")), (None, Some("::bank::Nowhere"))];
        assert_eq!(targets.each_ref().map(|target| (target.size(), target.declared_as())), expected, "{compiler}");
    }
}

#[test]
fn variables_are_in_the_same_places_when_their_lists_are_streamed() {
    for compiler in ["g++", "clang++", "g++ -gdwarf-4"] {
        let folder = build(compiler, COMPRESS);
        let file = open(&folder.path().join("program"));
        let [whole, streamed] = [Cutting::USUAL, FINE].map(|cutting| {
            let types = Types::new(load(&file, cutting));
            let scopes = code_of(&file).into_iter().filter_map(|address| Scope::at(&types, address));
            Vec::from_iter(scopes.flat_map(|scope| scope.variables).map(|each| (each.name, each.location)))
        });
        let places_of_kept = whole.iter().filter(|(name, _)| name == "kept").map(|(_, location)| location);
        assert!(Vec::from_iter(places_of_kept).windows(2).any(|pair| pair[0] != pair[1]), "{compiler}: {whole:?}");
        assert_eq!(whole, streamed, "{compiler}");
    }
}

#[test]
fn a_variable_is_in_the_same_unit_by_a_search_and_by_the_survey() {
    let folder = build("g++", "");
    let file = open(&folder.path().join("program"));
    let info = load(&file, Cutting::USUAL);
    for _ in 0..20 {
        let units = info.units_mentioning(address_of(&file, "tin"));
        assert_eq!(Vec::from_iter(units.map(|unit| text_of(unit.get().name.as_ref().unwrap()))), ["second.cc"]);
    }
}

#[test]
fn a_lookup_opens_only_its_own_unit() {
    for compiler in ["g++", "clang++"] {
        let folder = build(compiler, "");
        let file = open(&folder.path().join("program"));
        let info = load(&file, Cutting::USUAL);
        assert!(source_frames(&info, address_of(&file, "_start")).is_empty());
        assert!(!source_frames(&info, address_of(&file, "_Z6secondi")).is_empty());
        assert_eq!((info.main.catalogue.starts().len(), info.main.count_open_units()), (3, 1), "{compiler}");
    }
}

#[test]
fn a_damaged_stream_gives_no_line() {
    let folder = build("g++", COMPRESS);
    let sound = open(&folder.path().join("program"));
    let address = address_of(&sound, "main");
    let line_in = |file: &Arc<Binary>| source_frames(&load(file, FINE), address).first().and_then(|frame| frame.line);
    assert!(line_in(&sound).is_some());
    for section in [".debug_info", ".debug_line"] {
        let (_, stored, _) = sound.stored_section(section).unwrap();
        // The first two are in the size that the section declares, and the last is in the checksum.
        for offset in
            [stored.start - 16, stored.start - 10, stored.start, stored.start + stored.len() / 2, stored.end - 1]
        {
            let mut bytes = sound.bytes().to_vec();
            bytes[offset] ^= 0x10;
            let damaged = Binary::from_bytes(sound.path.clone(), bytes).unwrap();
            assert_eq!(line_in(&damaged.into()), None, "{section} at {offset}");
        }
    }
}
