//! Variables and fields by address, in each form in which compilers write DWARF.

use std::process::Command;

use super::{Binary, Identity, Image, Location, Locator, Search};

const SOURCE: &str = "
    union lock { int word; long align; };
    struct slot { char tag; struct slot *next; };
    struct account { int id; union lock lock; struct slot slots[3]; short grid[2][4]; };
    struct account table[5];
    static union lock ledger;
    __attribute__((noinline)) int visit(struct account *account, int count) {
        static volatile int calls;
        return account->slots[count].tag + calls++ + __sync_add_and_fetch(&ledger.word, 1);
    }
    int main(int count, char **words) { return visit(&table[count], count); }";

fn image_of(compiler: &str, folder: &tempfile::TempDir) -> Image {
    std::fs::write(folder.path().join("program.c"), SOURCE).unwrap();
    let script = format!("{compiler} -fPIE -c program.c && cc -pie -Wl,--build-id program.o -o program");
    assert!(Command::new("sh").args(["-c", &script]).current_dir(folder).status().unwrap().success());
    let path = folder.path().join("program");
    let build_id = Binary::open(&path).unwrap().build_id;
    let program = Identity { path, build_id, range: 0..1 << 20, bias: 0, is_program: true };
    Image::of_identities(vec![program], Locator::new(Search::default()).unwrap()).unwrap()
}

fn address_of(image: &Image, symbol: &str) -> u64 {
    use object::{Object, ObjectSymbol};
    image.modules()[0].binary().unwrap().elf().unwrap().symbol_by_name(symbol).unwrap().address()
}

#[test]
fn addresses_get_the_names_that_the_source_uses() {
    let forms = ["", "-gdwarf-4", "-gsplit-dwarf", "-gsplit-dwarf -gdwarf-4", "-gz", "-fdebug-types-section"];
    for compiler in ["gcc", "clang"].iter().flat_map(|name| forms.map(|form| format!("{name} -O2 -g {form}"))) {
        let folder = tempfile::tempdir().unwrap();
        let image = image_of(&compiler, &folder);
        let named = |address| image.global_at(address).unwrap().expression_at(address);
        let table = address_of(&image, "table");
        let parts = [0, 4, 3 * 80 + 8, 80 + 16 + 2 * 16 + 8, 64 + 10].map(|offset| named(table + offset));
        let expected = ["table[0].id", "table+0x4", "table[3].lock", "table[1].slots[2].next", "table[0].grid[1][1]"];
        assert_eq!(parts, expected, "{compiler}");
        assert_eq!(named(address_of(&image, "ledger")), "ledger", "{compiler}");

        let variables = image.modules()[0].variables_at(address_of(&image, "visit"));
        let listed: Vec<_> = variables.iter().map(|each| (each.name.as_str(), each.is_parameter)).collect();
        assert_eq!(listed, [("account", true), ("count", true), ("calls", false)], "{compiler}");
        assert!(matches!(variables[0].location, Location::Register(_)), "{compiler}");
        assert_eq!(variables[0].of_type.target().unwrap().field_at(24).unwrap().0, ".slots[0].next", "{compiler}");
    }
}

#[test]
fn unoptimised_variables_are_in_the_frame() {
    let folder = tempfile::tempdir().unwrap();
    let count = |compiler| {
        let image = image_of(compiler, &folder);
        image.modules()[0].variables_at(address_of(&image, "visit") + 16)[1].location
    };
    assert!(matches!(count("gcc -g"), Location::AtCfa(..0)));
    assert!(matches!(count("clang -g"), Location::AtRegister { .. }));
}

#[test]
fn without_dwarf_a_global_has_its_symbol() {
    let folder = tempfile::tempdir().unwrap();
    let image = image_of("gcc -O2", &folder);
    let calls = address_of(&image, "calls.0");
    assert_eq!(image.global_at(calls + 2).unwrap().expression_at(calls), "calls");
    assert!(image.global_at(address_of(&image, "visit")).is_none());
}
