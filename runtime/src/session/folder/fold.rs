//! Folds the recordings of processes that have ended: their figures join the folder's summary, and their files go.
//!
//! The rename of the new summary is the one step that moves the figures. Before it, the files count. After it, the
//! summary names those files as its last fold, so readers ignore them, and the next fold removes any that are left. A
//! kill at any moment therefore loses nothing and counts nothing twice.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use opscope_format::folder::{
    BLACK_BOX, CAPTURE, Contents, DRAFT, ENDED, FileName, Folded, FolderFile, Kept, Member, REPORT,
    SUMMARY, State, Summary, TRACE,
};
use opscope_format::sorting::Arrange;

use super::Folder;
use crate::os::{self, OwnFile};
use crate::room::{Purpose, Room};

/// A process that starts beside living ones leaves the folding to their periodic threads, unless this many recordings
/// have piled up, or they take this much room.
const PILE: usize = 16;
const PILE_BYTES: u64 = 1 << 20;
/// How long it then waits for another's fold. Workers could otherwise end faster than they are folded.
const START_PATIENCE: Duration = Duration::from_millis(200);
/// How many crashes keep their files whatever those take, besides one for each rank.
const CRASHES_KEPT: usize = 4;
/// Further recordings keep theirs for the sake of a trace, up to this many and this size.
const TRACES_KEPT: usize = 4096;
const TRACE_BYTES_KEPT: u64 = 512 << 20;
/// A recording that has had no report and no black box for this long was killed as it started.
const START_NS: u64 = 600_000_000_000;

/// The folder's other recordings, by what their locks say.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) living: Vec<String>,
    /// With the time of each one's last report, in that order. These have probably ended.
    unlocked: Vec<(Option<SystemTime>, String)>,
    unlocked_bytes: u64,
}

/// The right to fold. It is a lock on the folder itself.
struct FoldLock(OwnFile);

impl FoldLock {
    fn take(folder: &Path, patience: Duration) -> io::Result<Self> {
        let folder = OwnFile::open_folder(folder)?;
        let began = Instant::now();
        while let Err(error) = os::try_lock_file(folder.file()?) {
            if error.kind() != io::ErrorKind::WouldBlock || began.elapsed() >= patience {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Self(folder))
    }
}

impl Drop for FoldLock {
    fn drop(&mut self) {
        // Closing the folder would not release the lock, which a child shares between its fork and its exec.
        self.0.get().map(os::unlock_file);
    }
}

impl Folder {
    pub(super) fn survey(&self) -> Survey {
        let mut survey = Survey::default();
        let files = self.is_local.then(|| OwnFile::list(&self.path).ok()).flatten();
        let files = files.unwrap_or_default();
        let is_others = |name: &&str| *name != self.name && FileName::parse(name).is_some();
        for name in Contents::names(&files).into_iter().filter(is_others) {
            let open = |suffix| OwnFile::open(&self.path.join(format!("{name}{suffix}"))).ok();
            let mut statuses = Vec::new();
            let is_living = [BLACK_BOX, REPORT].into_iter().filter_map(open).any(|file| {
                statuses.extend(file.get().and_then(|it| it.metadata().ok()));
                file.is_locked()
            });
            if is_living {
                survey.living.push(name.to_owned());
            } else if let Some(last) = statuses.last() {
                survey.unlocked.push((last.modified().ok(), name.to_owned()));
                survey.unlocked_bytes += statuses.iter().map(os::allocated_bytes).sum::<u64>();
            }
        }
        survey.unlocked.arrange();
        survey
    }

    pub(super) fn fold_at_start(&self) {
        let survey = self.survey();
        if survey.unlocked.is_empty() {
            return;
        }
        // A fold reads and writes the whole summary, which is worth it only for a pile of that size.
        let summary_bytes = self.path.join(SUMMARY).metadata().map_or(0, |it| it.len());
        if survey.living.is_empty()
            || survey.unlocked.len() >= PILE
            || survey.unlocked_bytes >= PILE_BYTES.max(summary_bytes)
            || !self.has_room_for_buffer(PILE_BYTES)
        {
            self.fold_within(START_PATIENCE);
        }
    }

    fn has_room_for_buffer(&self, bytes: u64) -> bool {
        let folder = OwnFile::open_folder(&self.path);
        let shortfall = folder.and_then(|it| Room::shortfall(it.file()?, Purpose::Buffer, bytes));
        shortfall.unwrap_or(0) == 0
    }

    /// Folds what has ended, unless another process is doing so.
    pub(in crate::session) fn fold(&self) {
        if !self.survey().unlocked.is_empty() {
            self.fold_within(Duration::ZERO);
        }
    }

    /// A fold that fails changes no figure, and leaves the work to the next.
    fn fold_within(&self, patience: Duration) {
        let fold = || FoldLock::take(&self.path, patience).and_then(|_lock| self.fold_locked());
        let _ = os::without_write_signals(fold);
    }

    fn fold_locked(&self) -> io::Result<()> {
        let mut summary = match OwnFile::open(&self.path.join(SUMMARY)) {
            Ok(file) => Summary::from_json(&io::read_to_string(file)?).map_err(io::Error::other)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Summary::default(),
            Err(error) => return Err(error),
        };
        summary.last_fold = self.clear_away(&summary.last_fold)?;
        let stuck = summary.last_fold.len();

        let Survey { mut living, unlocked, .. } = self.survey();
        let starts = living.iter().filter_map(|name| Some(FileName::parse(name)?.start_unix_ns));
        let oldest_living = starts.min();
        for (_, name) in unlocked {
            if summary.last_fold[..stuck].iter().any(|it| it.name == name) {
                continue;
            }
            let Some(mut member) = Member::read::<OwnFile>(&self.path, &name).ok().filter(is_over)
            else {
                living.push(name);
                continue;
            };
            // Recordings of the first live folders do not say whom they ran beside.
            let beside = oldest_living.filter(|&start| start <= member.last_seen_unix_ns);
            let since = &mut member.status.together_since_unix_ns;
            *since = beside.into_iter().chain(*since).min();
            let kept = self.settle_trace(&member);
            summary.add(&member, member.status.trace.is_some());
            let files = [BLACK_BOX, REPORT, TRACE].map(|suffix| member.file(suffix).metadata());
            let counted = if kept == Some(Kept::Ring) { &files[2..] } else { &files[..] };
            let bytes = counted.iter().flatten().map(os::allocated_bytes).sum();
            summary.last_fold.push(Folded { name, kept, bytes });
        }
        if summary.last_fold.len() == stuck {
            return Ok(());
        }
        let newly_kept = summary.last_fold[stuck..].iter().filter(|it| it.kept.is_some());
        summary.kept.extend(newly_kept.cloned());
        let expired = take_expired(&mut summary);
        if summary.created_unix_ns == 0 {
            summary.created_unix_ns = os::unix_ns();
        }
        let living = Vec::from_iter(living.iter().chain([&self.name]).map(String::as_str));
        self.replace_summary(&summary.compact(&living))?;

        self.clear_away(&summary.last_fold)?;
        for Folded { name, .. } in expired {
            for suffix in [BLACK_BOX, REPORT, TRACE] {
                let _ = std::fs::remove_file(self.path.join(ENDED).join(format!("{name}{suffix}")));
            }
        }
        Ok(())
    }

    /// A fold frees room, so its summary may use the margin that other files leave.
    fn replace_summary(&self, text: &str) -> io::Result<()> {
        let draft = self.path.join(format!("{SUMMARY}{DRAFT}"));
        let replace = || {
            let file = OwnFile::new(os::create_private_file(&draft)?);
            let (free, all) = os::free_and_all_bytes(file.file()?)?;
            if all > 0 && free < text.len() as u64 {
                self.room.free(text.len() as u64 - free);
            }
            file.file()?.write_all(text.as_bytes())?;
            // On a disk, the rename and the removals must not outlast a power cut that the text does not.
            file.file()?.sync_data()?;
            os::give_to_folder_owner(&draft);
            std::fs::rename(&draft, self.path.join(SUMMARY))
        };
        replace().inspect_err(|_| _ = std::fs::remove_file(&draft))
    }

    /// Moves the files of folded recordings aside, or removes them. Gives those that still have a file with figures.
    fn clear_away(&self, folded: &[Folded]) -> io::Result<Vec<Folded>> {
        let folded = BTreeMap::from_iter(folded.iter().map(|it| (it.name.as_str(), it)));
        let files = OwnFile::list(&self.path)?;
        let recordings = Contents::names(&files);
        let ended = self.path.join(ENDED);
        let mut stuck = BTreeMap::new();
        for file in &files {
            let Some(name) = FileName::parse(file) else { continue };
            let path = self.path.join(file);
            let Some(&recording) = folded.get(name.recording) else {
                let is_old = os::unix_ns().saturating_sub(name.start_unix_ns) > START_NS;
                let is_empty =
                    || file.ends_with(DRAFT) || path.metadata().is_ok_and(|it| it.len() == 0);
                if is_old && !recordings.contains(name.recording) && is_empty() {
                    let _ = std::fs::remove_file(&path);
                }
                continue;
            };
            let has_figures = [REPORT, BLACK_BOX].contains(&name.suffix);
            let keeps_figures = matches!(recording.kept, Some(Kept::Crash | Kept::Trace));
            let cleared = if name.suffix.ends_with(TRACE) || has_figures && keeps_figures {
                if !ended.exists() && os::create_private_folder(&ended).is_ok() {
                    os::give_to_folder_owner(&ended);
                }
                std::fs::rename(&path, ended.join(file))
            } else {
                std::fs::remove_file(&path)
            };
            if has_figures && cleared.is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
                stuck.insert(name.recording, recording.clone());
            }
        }
        Ok(stuck.into_values().collect())
    }

    /// Saves the events that only the black box has, where that is cheap, and says why its files must be kept if they
    /// must. A crash's ring stays in its black box, since writing it out would hold up the restart. But where the
    /// restart's ring would soon push that black box out, the far smaller trace lasts much longer.
    fn settle_trace(&self, member: &Member) -> Option<Kept> {
        let Member { state, status, .. } = member;
        let is_crash = *state == State::Died;
        let own_file =
            |path: &str| Some(Path::new(path).file_name()? == member.file(TRACE).file_name()?);
        let is_in_folder = status.trace.as_deref().and_then(own_file) == Some(true);
        let black_box_bytes = member.file(BLACK_BOX).metadata().map_or(0, |it| it.len());
        let is_crashed_ring = is_crash && status.has_ring && status.trace.is_some();
        let stays_in_box = is_crashed_ring && self.has_room_for_buffer(black_box_bytes);
        let is_complete = !stays_in_box && self.complete_trace(member).is_ok();
        if is_complete && is_in_folder {
            // `opscope run` exports the rings of all its processes, however many they are.
            (status.has_ring && status.launch.is_none()).then_some(Kept::Ring)
        } else if status.trace.is_some() || !is_complete {
            Some(Kept::Trace)
        } else {
            is_crash.then_some(Kept::Crash)
        }
    }

    /// Appends the black box's events to the trace that the process was writing, if that is one of the folder's own.
    /// What the black box has committed is left as it is, so this may be killed, and be done again.
    fn complete_trace(&self, member: &Member) -> io::Result<()> {
        let Some(black_box) = member.black_box::<OwnFile>() else { return Ok(()) };
        let mut black_box = black_box.map_err(io::Error::other)?;
        let Some(trace) = black_box.open_trace() else { return Ok(()) };
        let file = trace.path.as_deref().and_then(|path| Path::new(path).file_name()?.to_str());
        let name = file.and_then(FileName::parse).filter(|it| it.recording == member.name);
        let suffix = name.ok_or(io::ErrorKind::Unsupported)?.suffix.to_owned();
        let Some(buffered) = black_box.buffered().map_err(io::Error::other)? else { return Ok(()) };
        let file = os::open_in_folder(&member.file(&suffix), OpenOptions::new().append(true))?;
        let mut out = WithinRoom { file: OwnFile::new(file), room: &self.room };
        let length = buffered.commit.length;
        if buffered.is_partial || length == 0 || out.file.file()?.metadata()?.len() < length {
            return Err(io::ErrorKind::InvalidData.into());
        }
        out.file.file()?.set_len(length)?;
        let report = (!suffix.starts_with(CAPTURE)).then_some(&member.report);
        let written = buffered.continue_native(&mut out, report);
        written.inspect_err(|_| _ = out.file.file().and_then(|file| file.set_len(length)))
    }
}

/// Whether a recording whose lock was free can be folded. One with a file that cannot be used is left for a later
/// release, or for the user.
fn is_over(member: &Member) -> bool {
    let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(member.process.start_unix_ns);
    let pid = member.process.pid;
    let is_gone = || pid == std::process::id() || !os::has_run_since(pid.into(), start);
    member.state.has_ended() && !member.has_unusable_file && (member.is_final() || is_gone())
}

/// Takes the recordings that have been kept long enough out of the summary's list.
fn take_expired(summary: &mut Summary) -> Vec<Folded> {
    let subtotals = summary.all_runs().flat_map(|run| &run.subtotals);
    let ranks = BTreeSet::from_iter(subtotals.filter_map(|it| it.rank)).len();
    let least = CRASHES_KEPT + ranks;
    let (mut crashes, mut traces, mut trace_bytes) = (0, 0, 0_u64);
    let is_wanted = |recording: &Folded| {
        if recording.kept == Some(Kept::Crash) {
            crashes += 1;
            return crashes <= least;
        }
        traces += 1;
        trace_bytes = trace_bytes.saturating_add(recording.bytes);
        traces <= least || traces <= TRACES_KEPT && trace_bytes <= TRACE_BYTES_KEPT
    };
    let (kept, expired) = summary.kept.drain(..).rev().partition::<Vec<_>, _>(is_wanted);
    summary.kept.extend(kept.into_iter().rev());
    expired
}

/// A trace whose writes follow the rule for free space.
struct WithinRoom<'a> {
    file: OwnFile,
    room: &'a Room,
}

impl Write for WithinRoom<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.file.file()?;
        self.room.claim(file, Purpose::Trace, bytes.len() as u64)?;
        file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
