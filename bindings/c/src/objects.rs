//! Domains, tasks, frames, events, counters and markers.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use opscope::Event;
use opscope::report::Number::{Float, Int};
use opscope_bindings::handles::{self, Object};
use opscope_bindings::objects::{Domain, EVENTS, Timer};
use opscope_bindings::{Counter, Details, Error, Result, options};

use crate::boundary::{call, give_handle, opscope_handle, opscope_string};

fn in_domain<T>(
    domain: opscope_handle,
    name: opscope_string,
    make: impl FnOnce(&Domain, &str) -> T,
) -> Result<T> {
    let name = name.text("name")?;
    handles::with(domain.addr(), "a domain", |object| match object {
        Object::Domain(domain) => Some(make(domain, &name)),
        _ => None,
    })
}

fn event_handle(event: Event) -> Result<usize> {
    handles::create(Object::Event(event, event.into()))
}

/// A group of names. Its name must not be empty, and it lasts as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_domain_create(
    name: opscope_string,
    domain: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    give_handle(domain, || handles::domain(&name.text("name")?))
}

/// Work that may overlap other work, and stop on another thread.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_task_create(
    domain: opscope_handle,
    name: opscope_string,
    task: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    give_handle(task, || handles::create(Object::Task(in_domain(domain, name, Domain::task)?)))
}

/// One turn of a loop, in the category "domain,frame".
#[unsafe(no_mangle)]
pub extern "C" fn opscope_frame_create(
    domain: opscope_handle,
    name: opscope_string,
    frame: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    give_handle(frame, || handles::create(Object::Frame(in_domain(domain, name, Domain::frame)?)))
}

/// The name of a scope, in the category "event". It can also be started and stopped as a task is.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_event_create(
    name: opscope_string,
    event: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    give_handle(event, || event_handle(opscope::Domain::new(EVENTS).event(name.text("name")?)))
}

/// As `opscope_event_create`, in a domain.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_event_create_in(
    domain: opscope_handle,
    name: opscope_string,
    event: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    let make = |domain: &Domain, name: &str| opscope::Domain::new(domain.name()).event(name);
    give_handle(event, || event_handle(in_domain(domain, name, make)?))
}

/// An event for a custom operator T. Its scope gives the rows T, T::body and T::subop.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_custom_create(
    name: opscope_string,
    event: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    give_handle(event, || event_handle(Event::custom(name.text("name")?)))
}

/// A value that changes over time: an int64_t or a double, by its first update.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_counter_create(
    domain: opscope_handle,
    name: opscope_string,
    counter: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    give_handle(counter, || {
        handles::create(Object::Counter(in_domain(domain, name, Domain::counter)?))
    })
}

/// A name for moments, in the category "domain,instant_marker".
#[unsafe(no_mangle)]
pub extern "C" fn opscope_marker_create(
    domain: opscope_handle,
    name: opscope_string,
    marker: Option<&mut MaybeUninit<opscope_handle>>,
) -> c_int {
    give_handle(marker, || {
        handles::create(Object::Marker(in_domain(domain, name, Domain::marker)?))
    })
}

/// Ends any handle, and stops what it has started. On a domain it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_destroy(handle: opscope_handle) -> c_int {
    call(|| handles::destroy(handle.addr()).map(drop))
}

fn with_timer(handle: opscope_handle, action: fn(&mut Timer) -> Result) -> c_int {
    call(|| {
        handles::with(handle.addr(), "a task, frame or event", |object| match object {
            Object::Task(timer) | Object::Frame(timer) | Object::Event(_, timer) => {
                Some(action(timer))
            }
            _ => None,
        })?
    })
}

/// Starts a run of a task, frame or event. Several may be running.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_duration_start(handle: opscope_handle) -> c_int {
    with_timer(handle, Timer::start)
}

/// Stops this thread's newest run, or else the oldest of another thread. With none, it fails.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_duration_stop(handle: opscope_handle) -> c_int {
    with_timer(handle, Timer::stop)
}

fn update(counter: opscope_handle, change: impl FnOnce(&Counter) -> Result) -> Result {
    handles::with(counter.addr(), "a counter", |object| match object {
        Object::Counter(counter) => Some(change(counter)),
        _ => None,
    })?
}

/// Sets a counter.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_counter_set(counter: opscope_handle, value: i64) -> c_int {
    call(|| update(counter, |counter| counter.set(Int(value))))
}

/// Internal, for opscope_mxnet.h. As `opscope_counter_set`; a value above INT64_MAX is an error.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_counter_set_unsigned(counter: opscope_handle, value: u64) -> c_int {
    call(|| {
        let value = i64::try_from(value)
            .map_err(|_| Error::invalid("value", value, "at most INT64_MAX"))?;
        update(counter, |counter| counter.set(Int(value)))
    })
}

/// Sets a counter of doubles. On one of integers, a fraction is an error.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_counter_set_double(counter: opscope_handle, value: f64) -> c_int {
    call(|| update(counter, |counter| counter.set(Float(value))))
}

/// Raises or lowers a counter, atomically.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_counter_add(counter: opscope_handle, amount: i64) -> c_int {
    call(|| update(counter, |counter| counter.add(Int(amount))))
}

/// Raises or lowers a counter of doubles. On one of integers, a fraction is an error.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_counter_add_double(counter: opscope_handle, amount: f64) -> c_int {
    call(|| update(counter, |counter| counter.add(Float(amount))))
}

/// Marks this moment for the "thread", the "process" or everything ("global").
#[unsafe(no_mangle)]
pub extern "C" fn opscope_marker_mark(marker: opscope_handle, scope: opscope_string) -> c_int {
    call(|| {
        let marker = handles::with(marker.addr(), "a marker", |object| match object {
            Object::Marker(marker) => Some(*marker),
            _ => None,
        })?;
        marker.mark(options::marker_scope(&scope.text("scope")?)?, &Details::default());
        Ok(())
    })
}

/// As `opscope_marker_mark`, with no handle to keep.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_mark(
    domain: opscope_handle,
    name: opscope_string,
    scope: opscope_string,
) -> c_int {
    call(|| {
        let scope = options::marker_scope(&scope.text("scope")?)?;
        in_domain(domain, name, Domain::marker)?.mark(scope, &Details::default());
        Ok(())
    })
}

/// Has the loader register the fork handlers, before the program can register its own.
#[cfg(target_os = "linux")]
#[used]
// SAFETY: the section holds pointers to functions of this type, and this one only registers handlers.
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        handles::watch_forks();
    }
    at_load
};
