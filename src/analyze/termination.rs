//! Why the C++ runtime ended the program, where it left no message in memory.

use super::case::Case;
use super::last_words::quoting;
use super::verdict::{Conclusion, reasons};
use crate::base::files::name_of;
use crate::base::short_name::short_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::LastWords;
use crate::model::inspection::runtime::{PureVirtualCall, Termination};
use crate::model::timeline::{Lane, Place};

reasons! {
    pub enum Rejected {
        NotTerminated => "The crashed thread was in no pure virtual call, failed check of the C++ library or std::terminate.",
        ForAnException => "std::terminate was called while an exception was being handled, which is told of by itself.",
    }
}

/// The members of `std::thread` that call `std::terminate`, which they do if it is joinable, and what each does.
const ENDS_OF_THREAD: [(&str, &str); 2] = [("thread::~thread", "destroyed"), ("thread::operator=", "assigned to")];
const MAX_FRAMES: usize = 128;

pub fn find(case: &Case) -> Result<Vec<Conclusion>, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NotTerminated)?;
    let finding = match case.inspection.runtime.termination.as_ref().ok_or(Rejected::NotTerminated)? {
        Termination::PureVirtual(call) => return Ok(pure_virtual(case, lane, call)),
        Termination::Terminate => terminated(case, lane)?,
        Termination::EmptyRethrow => {
            let clue = case.final_clue("rethrew", lane);
            let message = format!("{} ran `throw;` while no exception was being handled.", case.who(&clue));
            certain(FindingKind::Terminated, "nothing to rethrow", message, clue)
        }
        Termination::LibraryCheck(condition) => failed_check(case, lane, condition),
        Termination::RustAllocation => return Err(Rejected::NotTerminated),
    };
    Ok(vec![Conclusion::Finding(finding)])
}

fn certain(kind: FindingKind, title: &str, message: String, clue: Clue) -> Finding {
    Finding { kind, certainty: Certainty::Certain, title: title.into(), message, evidence: vec![clue] }
}

fn places_of<'a>(case: &Case<'a>, lane: &Lane) -> Vec<&'a Place> {
    case.final_places(lane).take(MAX_FRAMES).collect()
}

/// The frames inside the program's innermost one.
fn library_places<'a>(case: &Case<'a>, lane: &Lane) -> Vec<&'a Place> {
    places_of(case, lane).into_iter().take_while(|place| !case.is_own(place)).collect()
}

fn is_destructor(place: &Place) -> bool {
    short_name(&place.function).rsplit("::").next().is_some_and(|name| name.starts_with('~'))
}

/// A destructor runs on its caller's behalf, so the message goes on to that caller.
fn past_destructors(clue: Clue) -> Clue {
    Clue { helpers: clue.places.iter().take_while(|place| is_destructor(place)).count(), ..clue }
}

fn terminated(case: &Case, lane: &Lane) -> Result<Finding, Rejected> {
    let (clue, in_library) = (past_destructors(case.final_clue("terminated", lane)), library_places(case, lane));
    let ends_thread = |place: &&Place| {
        let name = short_name(&place.function);
        ENDS_OF_THREAD.iter().find(|(member, _)| *member == name && place.is_standard_library())
    };
    let is_from_threads_header = clue.places.first().is_some_and(|place| {
        place.is_merged_from_header()
            && place.file.as_ref().is_some_and(|file| name_of(file.as_ref()) == "std_thread.h")
    });
    let did = in_library.iter().find_map(ends_thread).map(|&(_, did)| did);
    if let Some(did) = did.or(is_from_threads_header.then_some("destroyed or assigned to")) {
        let is_at_exit = in_library.iter().any(|place| place.function == "exit");
        let who = if is_at_exit { format!("exit, in {},", clue.thread()) } else { case.who(&clue) };
        let message = format!("{who} {did} a std::thread that had been neither joined nor detached.");
        return Ok(certain(FindingKind::Terminated, "a thread was not joined", message, clue));
    }
    if matches!(case.inspection.last_words, Some(LastWords::Exception(_))) {
        return Err(Rejected::ForAnException);
    }
    let mut callers = in_library.iter().rev().take_while(|place| short_name(&place.function) != "std::terminate");
    if callers.any(|place| !place.is_inlined) {
        let message = format!("{} was in a library's function, which called std::terminate.", case.who(&clue));
        return Ok(certain(FindingKind::Terminated, "std::terminate", message, clue));
    }
    let message = format!(
        "{} called std::terminate. If its source has no such call, it destroyed a std::thread that was not joined, or an \
         exception reached a noexcept function.",
        case.who(&clue)
    );
    Ok(certain(FindingKind::Terminated, "std::terminate", message, clue))
}

fn failed_check(case: &Case, lane: &Lane, condition: &Option<String>) -> Finding {
    let clue = case.final_clue("aborted", lane);
    let entered = library_places(case, lane).pop().filter(|place| place.is_in_program || place.is_inlined);
    let callee = entered.map(|place| format!(" {}", short_name(&place.function)));
    let message = format!(
        "A check of the C++ library failed when {} called{}{}",
        case.who(&clue),
        callee.as_deref().unwrap_or(" it"),
        quoting(condition)
    );
    certain(FindingKind::FailedAssertion, "failed check of the C++ library", message, clue)
}

/// Where a thread is in a constructor or a destructor of `class`, and which of the two.
fn changing(case: &Case, lane: &Lane, class: &str) -> Option<(Clue, &'static str)> {
    let name = short_name(class).rsplit("::").next()?.to_owned();
    let (constructor, destructor) = (format!("{name}::{name}"), format!("{name}::~{name}"));
    places_of(case, lane).iter().enumerate().find_map(|(frame, place)| {
        let function = short_name(&place.function);
        if function == destructor {
            return Some((past_destructors(case.clue_from("destroying", lane, frame)), "destroying"));
        }
        (function == constructor).then(|| (case.clue_from("constructing", lane, frame), "constructing"))
    })
}

fn pure_virtual(case: &Case, lane: &Lane, call: &PureVirtualCall) -> Vec<Conclusion> {
    let clue = case.final_clue("called", lane);
    let of_class = call.class.as_ref().map(|class| format!(" of {class}")).unwrap_or_default();
    let message = format!(
        "{} called a pure virtual function{of_class}. The derived part of the object had been destroyed, or not yet \
         constructed.",
        case.who(&clue)
    );
    let mut called = certain(FindingKind::PureVirtualCall, "pure virtual call", message, clue);
    let Some(class) = &call.class else { return vec![Conclusion::Finding(called)] };
    if let Some((within, _)) = changing(case, lane, class) {
        called.message += &format!(" The call was made within {}.", within.function_and_caller());
        called.evidence.push(within);
        return vec![Conclusion::Finding(called)];
    }
    let others = case.timeline.lanes.iter().filter(|other| !other.has_crashed).filter_map(|other| {
        let (clue, doing) = changing(case, other, class)?;
        let is_sharer = call.sharers.contains(&other.tid);
        let object = if is_sharer { "that object" } else { "an object of that class" };
        let finding = Finding {
            kind: FindingKind::PureVirtualCall,
            certainty: Certainty::Suspect,
            title: format!("another thread was {doing} the object"),
            message: format!("{} was {doing} {object} at the time.", case.who(&clue)),
            evidence: vec![clue],
        };
        Some(if is_sharer {
            Conclusion::Finding(finding)
        } else {
            Conclusion::Lead(Lead::with_doubt(finding, "It may be another object."))
        })
    });
    [Conclusion::Finding(called)].into_iter().chain(others).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::ids::Tid;

    fn ended(stack: &[&str], termination: Termination) -> Sketch {
        let mut sketch = Sketch::crashed_in(stack);
        sketch.capture.inspection.runtime.termination = Some(termination);
        sketch
    }

    fn title(stack: &[&str]) -> String {
        let sketch = ended(stack, Termination::Terminate);
        terminated(&sketch.case(), &sketch.timeline.lanes[0]).unwrap().title
    }

    #[test]
    fn only_the_standard_librarys_thread_must_be_joined() {
        assert_eq!(title(&["std::terminate()", "std::thread::~thread()", "fetch"]), "a thread was not joined");
        assert_eq!(title(&["std::terminate()", "forum::thread::~thread()", "fetch"]), "std::terminate");
        assert_eq!(title(&["std::terminate()", "give_up", "std::thread::~thread()"]), "std::terminate");
    }

    #[test]
    fn a_librarys_call_of_terminate_is_not_put_down_to_its_caller() {
        let sketch = ended(&["std::terminate()", "__cxa_deleted_virtual", "fetch"], Termination::Terminate);
        let message = terminated(&sketch.case(), &sketch.timeline.lanes[0]).unwrap().message;
        assert!(message.starts_with("fetch, in thread 1, was in a library's function"), "{message}");
    }

    fn with_other_thread(stack: &[&str], sharers: Vec<Tid>) -> Vec<String> {
        let call = PureVirtualCall { class: Some("Worker".into()), sharers };
        let mut sketch = ended(&["Worker::loop()"], Termination::PureVirtual(call));
        sketch.thread(2, stack);
        find(&sketch.case()).unwrap().iter().skip(1).map(Conclusion::outline).collect()
    }

    #[test]
    fn a_thread_that_destroys_another_object_is_not_accused() {
        let destroying = ["Worker::~Worker()", "stop"];
        assert_eq!(with_other_thread(&destroying, vec![Tid(2)]), ["suspect: destroying: Worker::~Worker"]);
        assert_eq!(with_other_thread(&destroying, vec![]), ["lead: destroying: Worker::~Worker"]);
        assert!(with_other_thread(&["Queue::~Queue()", "stop"], vec![Tid(2)]).is_empty());
    }
}
