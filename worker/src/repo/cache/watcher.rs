//! Hearing from the kernel which files of a worktree a command has written, which spares a look at every one of them.
//!
//! It only saves time. Where it cannot tell, git looks.

#[cfg(target_os = "linux")]
pub use self::inotify::Watcher;

#[cfg(not(target_os = "linux"))]
pub struct Watcher;

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn start(_: &std::path::Path, _: &std::collections::BTreeSet<Vec<u8>>) -> Option<Self> {
        None
    }

    pub fn forget(&mut self, _: &std::collections::BTreeSet<Vec<u8>>) -> Option<()> {
        None
    }

    pub fn written(&mut self) -> Option<Vec<Vec<u8>>> {
        None
    }
}

#[cfg(target_os = "linux")]
mod inotify {
    use std::{
        collections::{BTreeSet, HashMap},
        ffi::OsStr,
        fs,
        os::unix::ffi::OsStrExt,
        path::{Path, PathBuf},
    };

    use nix::{
        errno::Errno,
        sys::inotify::{AddWatchFlags as Events, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
    };

    /// A file that is written through a memory map shows only as it is closed.
    const WATCHED: Events = Events::IN_MODIFY
        .union(Events::IN_CLOSE_WRITE)
        .union(Events::IN_ATTRIB)
        .union(Events::IN_CREATE)
        .union(Events::IN_DELETE)
        .union(Events::IN_MOVE)
        .union(Events::IN_ONLYDIR)
        .union(Events::IN_DONT_FOLLOW);
    /// The commands' own, which is no part of the work.
    const GIT_FOLDER: &[u8] = b".git/";

    /// Paths start from the worktree's top, and a folder's ends with a slash.
    pub struct Watcher {
        inotify: Inotify,
        top: PathBuf,
        folders: HashMap<WatchDescriptor, Vec<u8>>,
        written: BTreeSet<Vec<u8>>,
        /// Those that have been made or removed. A new one is not watched yet.
        changed_folders: BTreeSet<Vec<u8>>,
        /// Whether events were lost, or a folder has moved from under its watch.
        is_lost: bool,
    }

    impl Watcher {
        /// Watches all but the folders among `skipped`. `None` if the system allows no more watches.
        pub fn start(top: &Path, skipped: &BTreeSet<Vec<u8>>) -> Option<Self> {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
            let mut watcher = Self {
                inotify,
                top: top.into(),
                folders: HashMap::new(),
                written: BTreeSet::new(),
                changed_folders: BTreeSet::new(),
                is_lost: false,
            };
            watcher.watch(vec![], skipped)?;
            Some(watcher)
        }

        /// Goes on from the worktree as it now is. `None` if it can no longer watch it.
        pub fn forget(&mut self, skipped: &BTreeSet<Vec<u8>>) -> Option<()> {
            self.read_events();
            if self.is_lost {
                *self = Self::start(&self.top, skipped)?;
            }
            self.written.clear();
            let mut new = std::mem::take(&mut self.changed_folders);
            new.retain(|folder| {
                self.place(&folder[..folder.len() - 1]).symlink_metadata().is_ok_and(|found| found.is_dir())
            });
            new.into_iter().try_for_each(|folder| self.watch(folder, skipped))
        }

        /// The files that may have changed since `forget`, if no folder has.
        pub fn written(&mut self) -> Option<Vec<Vec<u8>>> {
            self.read_events();
            (!self.is_lost && self.changed_folders.is_empty()).then(|| self.written.iter().cloned().collect())
        }

        fn place(&self, path: &[u8]) -> PathBuf {
            self.top.join(OsStr::from_bytes(path))
        }

        fn watch(&mut self, folder: Vec<u8>, skipped: &BTreeSet<Vec<u8>>) -> Option<()> {
            let mut next = vec![folder];
            while let Some(folder) = next.pop() {
                if folder == GIT_FOLDER || skipped.contains(&folder) {
                    continue;
                }
                let place = self.place(&folder);
                let descriptor = self.inotify.add_watch(&place, WATCHED).ok()?;
                for entry in fs::read_dir(place).ok()? {
                    let entry = entry.ok()?;
                    if entry.file_type().ok()?.is_dir() {
                        next.push([&folder, entry.file_name().as_bytes(), b"/"].concat());
                    }
                }
                self.folders.insert(descriptor, folder);
            }
            Some(())
        }

        fn read_events(&mut self) {
            loop {
                match self.inotify.read_events() {
                    Ok(events) => events.into_iter().for_each(|event| self.note(event)),
                    Err(error) => return self.is_lost |= error != Errno::EAGAIN,
                }
            }
        }

        fn note(&mut self, InotifyEvent { wd, mask, name, .. }: InotifyEvent) {
            self.is_lost |= mask.intersects(Events::IN_Q_OVERFLOW | Events::IN_UNMOUNT);
            if mask.contains(Events::IN_IGNORED) {
                self.folders.remove(&wd);
            }
            let Some((folder, name)) = self.folders.get(&wd).zip(name) else { return };
            let path = [folder, name.as_bytes()].concat();
            if !mask.contains(Events::IN_ISDIR) {
                self.written.insert(path);
            } else if [&path[..], b"/"].concat() != GIT_FOLDER {
                self.is_lost |= mask.contains(Events::IN_MOVED_FROM);
                self.changed_folders.insert([&path[..], b"/"].concat());
            }
        }
    }
}
