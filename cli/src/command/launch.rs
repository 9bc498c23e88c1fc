//! A program that the command starts, so as to read all that it records.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use opscope_format::folder::{FolderFile, LAUNCH_TRACE, LAUNCH_VARIABLE, LINK, unix_ns};
use tempfile::TempDir;

use crate::folder::{Folder, PlainFile};

/// What to say of a program that has left its folder empty.
pub const NOTHING_RECORDED: &str = "nothing was recorded. Build a Rust program with `--features opscope/enable`, and install the opscope package for a Python one. Check that it reaches an annotation, or runs PyTorch. `opscope run --sample` needs no annotations";

pub struct Launch {
    /// Where the program's recordings say which live folders they use. Without another, it is their live folder too.
    own_folder: TempDir,
    pub folder: PathBuf,
    began_unix_ns: u64,
}

impl Launch {
    pub fn new(folder: Option<&Path>) -> Result<Self> {
        let folder = folder.map(std::path::absolute).transpose()?;
        let mut builder = tempfile::Builder::new();
        let mut parents = std::fs::DirBuilder::new();
        #[cfg(unix)]
        {
            use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
            builder.permissions(std::fs::Permissions::from_mode(0o700));
            parents.mode(0o700);
        }
        // A container that is given a live folder may have no other place to write to.
        let parent = folder.clone().unwrap_or_else(std::env::temp_dir);
        let made = parents.recursive(true).create(&parent);
        let own_folder = made.and_then(|()| builder.prefix("opscope-").tempdir_in(&parent));
        let own_folder =
            own_folder.with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        let folder = folder.unwrap_or_else(|| own_folder.path().to_owned());
        // The names of recordings have their starts in whole microseconds.
        Ok(Self { own_folder, folder, began_unix_ns: unix_ns() / 1000 * 1000 })
    }

    pub fn set_variables(&self, command: &mut Command, wants_trace: bool) {
        command.env("OPSCOPE_DIR", &self.folder).env(LAUNCH_VARIABLE, self.own_folder.path());
        if wants_trace {
            command.env("OPSCOPE_TRACE", self.folder.join(LAUNCH_TRACE));
        }
    }

    /// A folder for the command's temporary files.
    pub fn own_folder(&self) -> &Path {
        self.own_folder.path()
    }

    /// The live folders that the program has used.
    pub fn folders(&self) -> Vec<PathBuf> {
        let own = self.own_folder.path();
        let files = PlainFile::list(own).unwrap_or_default();
        let links = files.iter().filter(|file| file.ends_with(LINK));
        let mut folders = vec![self.folder.clone()];
        for folder in links.filter_map(|link| own.join(link).read_link().ok()) {
            if !folders.iter().any(|known| same_file::is_same_file(known, &folder).unwrap_or(false))
            {
                folders.push(folder);
            }
        }
        folders
    }

    /// What the program has recorded so far.
    pub fn read(&self) -> Folder {
        let name = self.own_folder.path().to_string_lossy();
        Folder::of_launch(self.folders(), &name, self.began_unix_ns)
    }

    /// Keeps the live folder from being removed.
    pub fn keep_folder(&mut self) {
        self.own_folder.disable_cleanup(self.folder == self.own_folder.path());
    }
}
