// A call reaches the version of a function that the program asked for. The older quick_exit runs the destructors of
// thread-local variables, and the older posix_spawn gives a file that is no program to the shell.
// cpus: x86-64
// arguments: old
// arguments: new
// built: echo 'echo script' >script; chmod +x script
#include <cstdio>
#include <cstdlib>
#include <spawn.h>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

extern "C" decltype(quick_exit) old_quick_exit;
extern "C" decltype(posix_spawn) old_posix_spawn;
__asm__(".symver old_quick_exit, quick_exit@GLIBC_2.10\n.symver old_posix_spawn, posix_spawn@GLIBC_2.2.5");

thread_local struct Noisy {
    bool is_used;
    ~Noisy() { puts("destroyed"); }
} noisy;

int main(int, char **words) {
    setbuf(stdout, nullptr);
    noisy.is_used = true;
    std::string script = std::string(words[0]).replace(std::string(words[0]).rfind('/'), 8, "/script");
    pid_t child;
    printf("%d\n", posix_spawn(&child, script.c_str(), nullptr, nullptr, words, environ));
    int error = old_posix_spawn(&child, script.c_str(), nullptr, nullptr, words, environ);
    wait(nullptr);
    printf("%d\n", error);
    if (words[1][0] == 'o') old_quick_exit(0);
    quick_exit(0);
}
