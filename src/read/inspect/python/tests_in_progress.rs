//! What Python's frames say of the test that a thread is running.

use super::runtime::Python;
use crate::read::target::Memory;

impl Python {
    /// Whether the thread is setting up, running or tearing down one of pytest's tests.
    pub fn is_in_pytest(&self, thread: usize) -> bool {
        self.threads[thread].iter().any(|frame| frame.is_in("/_pytest/runner.py", "runtestprotocol"))
    }

    /// The id of the case of unittest that the thread is running, such as `test_cart.CartTest.test_total`.
    pub fn unittest_case(&self, thread: usize, memory: &dyn Memory) -> Option<String> {
        let objects = self.objects(memory)?;
        let run = self.threads[thread].iter().find(|frame| frame.is_in("/unittest/case.py", "run"))?;
        let (case, method) = (run.variable(objects, "self")?, run.variable(objects, "testMethod")?);
        let function = if objects.is_builtin(method, "method") { objects.field(method, 0)? } else { method };
        if !objects.is_builtin(function, "function") {
            return None;
        }
        let (class, name) = (objects.type_name(case)?, objects.name(objects.field(function, 2)?)?);
        Some(format!("{}.{class}.{name}", objects.module_of_class(objects.type_of(case)?)?))
    }
}
