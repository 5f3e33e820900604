//! Asks each test harness that keeps the name of its running test in memory. `analyze` knows those whose tests are
//! named by their functions.

mod catch2;
mod doctest;

use super::Scene;
use crate::base::secrets::{NEXTEST_TEST, PYTEST_TEST};
use crate::model::inspection::RunningTest;
use crate::read::image::Module;
use crate::read::target::startup::Environment;

const MAX_NAME: usize = 1024;
/// A harness's own frames are among this many outermost ones of the thread that runs its tests.
const OUTER_FRAMES: usize = 12;

impl Scene<'_> {
    /// First the tests that the process's own threads run, and then those that its environment names.
    pub fn running_tests(&self, environment: &Environment) -> Vec<RunningTest> {
        let named_by = |variable: &str| {
            let value = environment.get(variable)?;
            Some(String::from_utf8_lossy(&value[..value.len().min(MAX_NAME)]).into_owned())
        };
        let of_pytest = named_by(PYTEST_TEST).map(|value| without_phase(&value).to_owned());
        let of_thread = |thread: usize| match self.python {
            Some(python) if python.is_in_pytest(thread) => of_pytest.clone(),
            Some(python) => python.unittest_case(thread, self.memory).or_else(|| self.native_test(thread)),
            None => self.native_test(thread),
        };
        let threads = self.process.threads.iter().enumerate();
        let own =
            threads.filter_map(|(index, thread)| Some(RunningTest { name: of_thread(index)?, tid: Some(thread.tid) }));
        let inherited = of_pytest.clone().or_else(|| named_by(NEXTEST_TEST));
        own.chain(inherited.map(|name| RunningTest { name, tid: None })).collect()
    }

    fn native_test(&self, thread: usize) -> Option<String> {
        if let Some(module) = self.harness_on_stack(thread, catch2::NAMESPACE) {
            return catch2::running_case(self, thread, module);
        }
        doctest::running_case(self, self.harness_on_stack(thread, doctest::NAMESPACE)?)
    }

    /// The module of an outer frame whose symbol starts with `namespace`.
    fn harness_on_stack(&self, thread: usize, namespace: &str) -> Option<&Module> {
        let outer = self.stacks[thread].stack.frames.iter().rev().take(OUTER_FRAMES).map(|frame| frame.code_address());
        let mut of_harness =
            outer.filter(|&address| self.image.symbols_at(address).iter().any(|name| name.starts_with(namespace)));
        self.image.module_at(of_harness.next_back()?)
    }
}

/// pytest ends the value with what it is doing, such as ` (call)` or ` (setup)`.
fn without_phase(value: &str) -> &str {
    [" (call)", " (setup)", " (teardown)"].iter().find_map(|phase| value.strip_suffix(phase)).unwrap_or(value)
}
