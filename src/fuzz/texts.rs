//! One target for the parsers that are too small for one of their own.

use std::ffi::OsString;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use super::outputs;
use crate::base::exception_table;
use crate::base::runtime_code::{
    is_c_leaf, is_gos_library, is_machinery, is_pythons_library, is_runtime_library, is_standard_library,
};
use crate::base::secrets::Secrets;
use crate::base::short_name::short_name;
use crate::cli::expected::Expectations;
use crate::cli::is_command_line;
use crate::launch::supervise::read_message;
use crate::launch::toolchain::arguments::Job;
use crate::pipeline::{ReadOptions, ctest, read_target};
use crate::read::image::debuginfod::settings::{headers_in, servers_in};
use crate::read::image::demangle;
use crate::read::target::{container, gdb::Connection};

/// The first byte picks the parser.
pub fn texts(bytes: &[u8]) {
    let Some((which, bytes)) = bytes.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match which % 11 {
        0 => _ = container::unpack(bytes, "input", 1 << 20, |_| true),
        1 => _ = Expectations::default().add(&text, "deaths.txt".as_ref()),
        2 => gdb_session(bytes),
        // A word with @ would name a file to read.
        3 => _ = Job::of(&text.split(['\0', ' ', '@']).map(OsString::from).collect::<Vec<_>>()),
        4 => {
            servers_in(&text).iter().for_each(|server| _ = (server.shown(), server.proxy()));
            headers_in(&text);
        }
        5 => Secrets::new(bytes.split(|&byte| byte == 0), "").mask(&mut text.into_owned(), true),
        6 => symbol(&text),
        7 => _ = ctest::commands_in(&text).count(),
        8 => _ = read_message(bytes),
        9 => _ = exception_table::calls(bytes, 0x2000, 0x1000),
        _ => _ = is_command_line(text.split('\0')),
    }
}

/// A symbol, or a name that is demangled already, and after a line break the function's file.
fn symbol(text: &str) {
    let (symbol, file) = text.split_once('\n').map_or((text, None), |(symbol, file)| (symbol, Some(file)));
    let name = demangle(symbol);
    let verdicts =
        [is_machinery, is_c_leaf, is_gos_library, is_pythons_library, is_runtime_library].map(|is| is(&name));
    std::hint::black_box((short_name(&name), is_standard_library(&name, file), verdicts));
}

/// All that gdb's script sends: its greeting, and then its answers.
fn gdb_session(bytes: &[u8]) {
    const FITS_IN_SOCKET: usize = 1 << 16;
    let (mut script, own) = UnixStream::pair().expect("a socket can be made");
    script.write_all(&bytes[..bytes.len().min(FITS_IN_SOCKET)]).expect("the socket has room");
    script.shutdown(Shutdown::Write).expect("the socket is open");
    std::thread::scope(|scope| {
        // The requests must be read, or the socket would fill up.
        scope.spawn(|| std::io::copy(&mut script, &mut std::io::sink()));
        let target = Connection::accept(own).and_then(|(connection, greeting)| connection.target(greeting));
        target
            .and_then(|target| read_target(&target, ReadOptions::default()))
            .into_iter()
            .for_each(outputs::of_readout);
    });
}
