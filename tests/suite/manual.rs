//! `--help`, the man pages and the completions.

use crate::harness::{Sandbox, assert_mentions};

#[test]
fn every_command_has_an_example_and_a_man_page() {
    let sandbox = Sandbox::new();
    sandbox.run("coretrace man man/man1");
    let help = sandbox.run("coretrace --help");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|&command| command != "help").collect();
    assert_eq!(commands.len(), 14);
    for command in commands {
        let help = sandbox.run(&format!("coretrace {command} --help"));
        let example = format!("coretrace {command}");
        assert_mentions(help.split_once("\nExample").unwrap().1, &[&example]);
        assert_mentions(
            &sandbox.run(&format!("LC_ALL=C MANWIDTH=200 man -M man coretrace-{command}")),
            &["SYNOPSIS", "Example", &example],
        );
    }
    assert_mentions(&sandbox.run("LC_ALL=C man -M man coretrace"), &["coretrace-extract(1)"]);
}

#[test]
fn each_shell_completes() {
    let sandbox = Sandbox::new();
    let bash = r#"source <(coretrace completions bash); COMP_WORDS=(coretrace extract --s); COMP_CWORD=2
                  _coretrace coretrace --s extract; echo "${COMPREPLY[*]}""#;
    assert_eq!(sandbox.run(bash), "--snapshot --sysroot --search-dir --substitute-path\n");
    let fish = sandbox
        .run("HOME=$PWD fish -N -c 'coretrace completions fish | source; complete -C \"coretrace g\"' | cut -f1");
    assert_eq!(fish, "gdb-script\n");
    let zsh = "mkdir own; coretrace completions zsh >own/_coretrace; zsh -n own/_coretrace
               zsh -fc 'fpath=(own $fpath); autoload compinit; compinit -uD; echo $_comps[coretrace]'";
    assert_eq!(sandbox.run(zsh), "_coretrace\n");
}

#[test]
fn the_binary_holds_every_page_and_no_message_cites_a_file_of_the_checkout() {
    let sandbox = Sandbox::new();
    sandbox.run("for page in $ROOT/docs/*.md; do coretrace manual $(basename $page .md) | cmp - $page; done");
    assert_mentions(&sandbox.run("coretrace manual"), &["symbols        Binaries, symbols and sources"]);
    sandbox.run("grep -rhoP 'coretrace manual \\K[a-z-]+' $ROOT/src | sort -u | xargs -n1 coretrace manual");
    let in_code = sandbox.attempt("grep -rn --include=*.rs 'docs/' $ROOT/src | grep -v -e ': *//' -e include_str");
    assert_eq!(crate::harness::text(&in_code.stdout), "");
}
