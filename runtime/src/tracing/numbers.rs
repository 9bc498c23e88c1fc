//! The numbers that tell apart living spans of one name.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::callsites;
use crate::catalog::{IdMap, NameId, sites};
use crate::record::Busy;
use crate::{limits, os};

#[derive(Clone, Copy)]
pub(super) struct Number {
    /// The span's name without the number.
    pub(super) family: NameId,
    pub(super) index: u32,
}

/// The index of a span that is past the limit, and keeps the plain name.
const UNNUMBERED: u32 = u32::MAX;

struct Member {
    name: NameId,
    is_taken: bool,
}

/// Locked only under the sites' lock, which no thread holds across a fork.
#[derive(Default)]
pub(super) struct Numbers(Mutex<IdMap<NameId, Vec<Member>>>);

impl Numbers {
    /// The lowest free number, and the name with it. Inside the profiler no lock may be taken, so
    /// a span that is made there gets none.
    pub(super) fn take(&self, family: NameId) -> Option<(NameId, Number)> {
        let busy = Busy::enter()?;
        let (mut sites, mut families) = (sites::lock(busy.may_lock()), os::lock(&self.0));
        let members = families.entry(family).or_default();
        let index = members.iter().position(|member| !member.is_taken).unwrap_or(members.len());
        if index == members.len() && index < limits::SPAN_NUMBERS {
            let plain = family.lasting();
            let name = format!("{}[{index}]", plain.name);
            let name = callsites::make_scope(&mut sites, busy.may_lock(), plain.domain, &name);
            members.push(Member { name, is_taken: false });
        }
        let Some(member) = members.get_mut(index) else {
            limits::UNNUMBERED_SPANS.fetch_add(1, Relaxed);
            limits::Excess::SpanNumbers.add(1);
            return Some((family, Number { family, index: UNNUMBERED }));
        };
        member.is_taken = true;
        Some((member.name, Number { family, index: index as u32 }))
    }

    pub(super) fn give_back(&self, Number { family, index }: Number) {
        if index == UNNUMBERED {
            limits::UNNUMBERED_SPANS.fetch_sub(1, Relaxed);
            return;
        }
        let Some(busy) = Busy::enter() else { return };
        let (_sites, mut families) = (sites::lock(busy.may_lock()), os::lock(&self.0));
        if let Some(member) = families.get_mut(&family).and_then(|it| it.get_mut(index as usize)) {
            member.is_taken = false;
        }
    }
}
