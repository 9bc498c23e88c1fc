//! Scopes, waits and tickets.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use opscope::Ticket;
use opscope_bindings::guards::{self, Guard};
use opscope_bindings::handles::{self, Object};
use opscope_bindings::{Details, Error, Result, Value};

use crate::boundary::{
    array, call, give, give_handle, null, opscope_guard, opscope_handle, opscope_string,
};

/// One argument of a scope: `text`, or `number` if that is null.
#[repr(C)]
pub struct opscope_argument {
    key: opscope_string,
    text: opscope_string,
    number: f64,
}

/// The work and the arguments of one scope. What is 0 is left out.
#[repr(C)]
pub struct opscope_details {
    flops: f64,
    bytes: f64,
    argument_count: c_int,
    arguments: *const opscope_argument,
}

impl opscope_argument {
    fn read(&self) -> Result<(String, Value)> {
        let whole = self.number as i64;
        let value = match self.text.is_null() {
            false => Value::Text(self.text.text("text")?.into_owned()),
            true if whole as f64 == self.number && whole != i64::MAX => Value::Int(whole),
            true => Value::Float(self.number),
        };
        Ok((self.key.text("an argument's key")?.into_owned(), value))
    }
}

fn read_details(details: Option<&opscope_details>) -> Result<Details> {
    let given = details.ok_or_else(|| null("details"))?;
    // SAFETY: the caller passes `argument_count` of them.
    let arguments = unsafe { array("arguments", given.arguments, given.argument_count) }?;
    let arguments = arguments.iter().map(opscope_argument::read).collect::<Result<_>>()?;
    Details::new(given.flops, given.bytes, arguments)
}

/// Times this thread until `opscope_end`. Scopes, kernels and allocations meanwhile stand under
/// the event. It takes no lock.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_scope_begin(
    event: opscope_handle,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || guards::hold_scope(handles::event(event.addr())?.enter()))
}

/// As `opscope_scope_begin`, with work and arguments.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_scope_begin_with(
    event: opscope_handle,
    details: Option<&opscope_details>,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || {
        let details = read_details(details)?;
        guards::hold_scope(handles::event(event.addr())?.enter_with(|call| details.describe(call)))
    })
}

/// As `opscope_scope_begin`, for a name that changes. It looks the name up under a lock.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_scope_begin_named(
    domain: opscope_string,
    name: opscope_string,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || {
        let event = opscope::Domain::new(domain.text("domain")?).event(name.text("name")?);
        guards::hold_scope(event.enter())
    })
}

/// As `opscope_scope_begin_named`, with work and arguments.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_scope_begin_named_with(
    domain: opscope_string,
    name: opscope_string,
    details: Option<&opscope_details>,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || {
        let details = read_details(details)?;
        let event = opscope::Domain::new(domain.text("domain")?).event(name.text("name")?);
        guards::hold_scope(event.enter_with(|call| details.describe(call)))
    })
}

/// Gives more work and arguments to the innermost scope called `name` that is open on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_amend(name: opscope_string, details: Option<&opscope_details>) -> c_int {
    call(|| {
        let details = read_details(details)?;
        opscope::amend(&name.text("name")?, |call| details.describe(call));
        Ok(())
    })
}

/// Marks a wait until `opscope_end`, which keeps it out of the caller's self time.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_wait_begin(guard: Option<&mut MaybeUninit<opscope_guard>>) -> c_int {
    give(guard, 0, || guards::hold_scope(opscope::waiting()))
}

/// Ends any guard, in any order. On another thread than its own it fails, and the guard stays open.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_end(guard: opscope_guard) -> c_int {
    call(|| guards::end(guard))
}

/// Notes the current path and tag, for work that runs later on any thread.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_ticket_create(ticket: Option<&mut MaybeUninit<opscope_handle>>) -> c_int {
    give_handle(ticket, || handles::create(Object::Ticket(Ticket::new())))
}

fn with_ticket(handle: opscope_handle, action: fn(&mut Ticket)) -> Result {
    handles::with(handle.addr(), "a ticket", |object| match object {
        Object::Ticket(ticket) => {
            action(ticket);
            Some(())
        }
        _ => None,
    })
}

/// Notes that the work's dependencies are met: from now on it waits for a worker.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_ticket_ready(ticket: opscope_handle) -> c_int {
    call(|| with_ticket(ticket, Ticket::ready))
}

/// Makes the ticket's path and tag this thread's until `opscope_end`, and uses the ticket up.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_ticket_enter(
    ticket: opscope_handle,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || guards::hold(Guard::Ticket(use_up(ticket)?.enter())))
}

/// As `opscope_ticket_enter`, for work that serves `count` tickets at once. It counts under the first.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_ticket_enter_all(
    count: c_int,
    tickets: *const opscope_handle,
    guard: Option<&mut MaybeUninit<opscope_guard>>,
) -> c_int {
    give(guard, 0, || {
        // SAFETY: the caller passes `count` of them.
        let handles = unsafe { array("tickets", tickets, count) }?;
        // A bad handle must not cost the others.
        handles.iter().try_for_each(|&handle| with_ticket(handle, |_| ()))?;
        let tickets = handles.iter().map(|&handle| use_up(handle)).collect::<Result<Vec<_>>>()?;
        guards::hold(Guard::Batch(Ticket::enter_all(tickets)))
    })
}

fn use_up(ticket: opscope_handle) -> Result<Ticket> {
    with_ticket(ticket, |_| ())?;
    match handles::destroy(ticket.addr())? {
        Some(Object::Ticket(ticket)) => Ok(ticket),
        _ => Err(Error::State("the ticket has been used up")),
    }
}
