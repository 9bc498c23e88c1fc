//! The spans and the GPU work of opscope's own recordings, once either kind of file has been decoded.

use anyhow::Result;
use opscope_format::chrome::nests;
use opscope_format::names::{Catalog, ROOT};
use opscope_format::record::{Details, GpuWork, Kind};

use super::context::Context;
use super::import::{Importer, tools};
use super::record::{Drawn, Origin, Record, Span};
use super::tables::Label;

/// Sends on a span that has a stored path. Its `label` is not set yet.
#[inline]
pub fn span(
    context: &mut Context<'_>,
    importer: &mut Importer,
    (recording, path): (u32, u32),
    span: Span<'_>,
) -> Result<()> {
    let tables = &mut context.tables;
    let mut label =
        tables.on_stored_path(recording, path, span.details.map_or(Kind::Scope, |it| it.kind));
    if tables.process_of(span.track).is_shared {
        // The stored paths lack the other tool's spans, so the importer works out new ones.
        let name = importer.copy_name(context, recording, label.name)?;
        return importer.own_span(context, name, &span);
    }
    if let Some(details) = span.details {
        label.is_unfinished = details.is_unfinished;
        label.drawn = if nests(details) { Drawn::OnTrack } else { Drawn::Apart };
    }
    let label = tables.label_id(label);
    context.emit(&Record::Span(Span { label, ..span }))
}

pub struct OwnGpuWork {
    pub recording: u32,
    pub track: u32,
    pub times: (i64, i64),
    pub event: u32,
    pub drawn: Drawn,
    pub launch: Option<Origin>,
}

pub fn gpu_work(context: &mut Context<'_>, work: &GpuWork, place: &OwnGpuWork) -> Result<()> {
    let dictionary = &context.recording(place.recording).dictionary;
    let name = dictionary.name(work.name);
    let label = Label {
        // If the trace does not define the owner's path, the work is unattributed.
        path: if dictionary.path(work.owner).name == 0 { ROOT } else { work.owner },
        stream: (work.device, work.stream),
        ..Label::uncounted(
            place.recording,
            work.name,
            tools::gpu_role(name.domain, name.name, ""),
            place.drawn,
        )
    };
    let mut details = Details { parent: work.parent, ..Details::default() };
    details.work.bytes = work.bytes().into();
    let plain = Span::plain(context.tables.label_id(label), place.track, place.times, place.event);
    context.emit(&Record::Span(Span {
        details: Some(&details),
        origin: place.launch.as_ref(),
        ..plain
    }))
}
