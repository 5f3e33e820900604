//! Hands a command the state that this process was started with. Before `main`, Rust's runtime ignores SIGPIPE and
//! opens /dev/null on any standard descriptor that is closed, so only a constructor can see that state.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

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

/// Makes `command` start with the state that this process was started with.
pub fn hand_down(command: &mut Command) -> &mut Command {
    let prepare = || {
        INHERITED.get().into_iter().for_each(restore);
        Ok(())
    };
    // SAFETY: `signal` and `fcntl` are async-signal-safe.
    unsafe { command.pre_exec(prepare) }
}

/// Replaces this process, and returns only if that fails.
pub fn become_command(mut command: Command) -> std::io::Error {
    hand_down(&mut command).exec()
}
