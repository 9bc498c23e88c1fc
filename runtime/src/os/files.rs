//! Files that are private to their user, and the identities of files.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

/// Tells a file from all others, whatever its names. Where the system has no such thing, all are alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FileId(pub(crate) u64, pub(crate) u64);

impl FileId {
    #[cfg(unix)]
    pub(crate) fn of(status: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(status.dev(), status.ino())
    }

    #[cfg(not(unix))]
    pub(crate) fn of(status: &Metadata) -> Self {
        Self(status.is_file().into(), 0)
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }
}

/// False for a file that has been removed.
pub(crate) fn has_name(status: &Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::nlink(status) > 0;
    #[cfg(not(unix))]
    status.is_file()
}

/// Makes a folder and any above it that are missing. One that exists keeps its permissions.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Makes a new file in place of whatever has its name. It never writes through a link that someone has put there.
pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let _ = std::fs::remove_file(path);
    options.read(true).write(true).create_new(true).open(path)
}

/// Opens a regular file that this process's user or the superuser has made. It follows no link, and never waits.
pub(crate) fn open_trusted(path: &Path) -> io::Result<File> {
    open_regular(path, OpenOptions::new().read(true), super::is_owned_by_user_or_root)
}

/// As [`open_trusted`], but the owner of the file's folder is trusted too. A server's main process is often the
/// superuser's, while its workers and their folder belong to another user.
pub(crate) fn open_in_folder(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let is_folder_owners = |status: &Metadata| {
        let folder = path.parent().and_then(|folder| folder.metadata().ok());
        folder.is_some_and(|folder| owner(&folder) == owner(status))
    };
    open_regular(path, options, |it| super::is_owned_by_user_or_root(it) || is_folder_owners(it))
}

fn open_regular(
    path: &Path,
    options: &mut OpenOptions,
    is_trusted: impl Fn(&Metadata) -> bool,
) -> io::Result<File> {
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(options, libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(path)?;
    let status = file.metadata()?;
    let is_trusted = status.is_file() && is_trusted(&status);
    is_trusted.then_some(file).ok_or(io::ErrorKind::PermissionDenied.into())
}

#[cfg_attr(not(unix), expect(unused_variables))]
fn owner(status: &Metadata) -> Option<u32> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::uid(status));
    #[cfg(not(unix))]
    None
}

/// Gives a file that all of a folder's processes use to the folder's owner. Only the superuser can, or needs to.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn give_to_folder_owner(path: &Path) {
    #[cfg(unix)]
    if let Some(folder) = path.parent().and_then(|folder| folder.metadata().ok()) {
        let _ = std::os::unix::fs::lchown(path, owner(&folder), None);
    }
}

/// The space that a file takes.
pub(crate) fn allocated_bytes(status: &Metadata) -> u64 {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::blocks(status) * 512;
    #[cfg(not(unix))]
    status.len()
}

/// Gives `file` the permissions that another has, and its owner as far as that is allowed.
pub(crate) fn copy_permissions(from: &Metadata, file: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(file, Some(from.uid()), Some(from.gid()))
            .or_else(|_| fchown(file, None, Some(from.gid())));
    }
    file.set_permissions(from.permissions())
}
