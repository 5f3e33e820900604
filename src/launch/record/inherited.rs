//! Hands a command the state that this process was started with. Before `main`, Rust's runtime ignores SIGPIPE and
//! opens /dev/null on any standard descriptor that is closed, so only a constructor can see that state.
//! `ease_own_limits` changes more of it.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};

struct Inherited {
    /// Whether SIGPIPE was ignored, as systemd arranges for its services.
    ignores_pipe_signal: bool,
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: all zeros are a valid `sigaction`, and neither call changes anything.
        INHERITED.get_or_init(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action);
            let is_closed = [0, 1, 2].map(|descriptor| libc::fcntl(descriptor, libc::F_GETFD) < 0);
            Inherited { ignores_pipe_signal: action.sa_sigaction == libc::SIG_IGN, is_closed }
        });
    }
    note
};

fn restore(inherited: &Inherited) {
    if inherited.ignores_pipe_signal {
        // SAFETY: ignoring a signal installs no handler, so no code of ours can run in one.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    }
    for (descriptor, _) in (0..).zip(inherited.is_closed).filter(|&(_, is_closed)| is_closed) {
        // SAFETY: the call takes no pointer and only sets a flag. The descriptor stays open unless the exec succeeds.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// What `ease_own_limits` has replaced: the action for SIGXFSZ, and the soft and hard limits on open files.
static BEFORE_EASING: OnceLock<(SigHandler, (u64, u64))> = OnceLock::new();

/// Keeps the limits that were meant for the command from ending this process: a write past `ulimit -f` only fails, and
/// `ulimit -n` rises to its hard limit.
pub fn ease_own_limits() {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return };
    // SAFETY: ignoring a signal installs no handler, so no code of ours can run in one.
    let Ok(action) = (unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) }) else { return };
    BEFORE_EASING.get_or_init(|| (action, (soft, hard)));
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
}

/// Makes `command` start with the state that this process was started with.
pub fn hand_down(command: &mut Command) -> &mut Command {
    let prepare = || {
        if let Some(inherited) = INHERITED.get() {
            restore(inherited);
        }
        if let Some(&(action, (soft, hard))) = BEFORE_EASING.get() {
            // SAFETY: a process starts with each signal ignored or at its default, so this installs no handler.
            unsafe { signal(Signal::SIGXFSZ, action) }?;
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        }
        Ok(())
    };
    // SAFETY: `signal`, `setrlimit` and `fcntl` are async-signal-safe.
    unsafe { command.pre_exec(prepare) }
}

/// Replaces this process, and returns only if that fails.
pub fn become_command(mut command: Command) -> std::io::Error {
    hand_down(&mut command).exec()
}
