//! The names of a recording's files, and opening them so that no link or pipe can stand in for one.

use std::{fmt, fs::File, io};

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use rustix::fs::{Dir, Mode, OFlags, openat};

use crate::{
    format::recording::EXTENSION,
    model::{Resolution, SECOND},
};

const PREFIX: &str = "hotspot-top-";
const TIME: &str = "%Y%m%dT%H%M%SZ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub resolution: Resolution,
    /// None of its records ends after this second since 1970.
    pub until: u64,
    pub number: u32,
}

fn word(resolution: Resolution) -> &'static str {
    match resolution {
        Resolution::Second => "1s",
        Resolution::Minute => "1m",
        Resolution::TenMinutes => "10m",
        Resolution::Hour => "1h",
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let until = Timestamp::from_second(self.until as i64).unwrap_or(Timestamp::MAX).strftime(TIME);
        write!(formatter, "{PREFIX}{}-until-{until}-{}{EXTENSION}", word(self.resolution), self.number)
    }
}

impl FileName {
    /// Only a name exactly as we would give it.
    pub fn parse(name: &str) -> Option<Self> {
        let (resolution, rest) = name.strip_prefix(PREFIX)?.strip_suffix(EXTENSION)?.split_once("-until-")?;
        let (until, number) = rest.split_once('-')?;
        let parsed = Self {
            resolution: *Resolution::ALL.iter().find(|&&known| word(known) == resolution)?,
            until: Offset::UTC
                .to_timestamp(DateTime::strptime(TIME, until).ok()?)
                .ok()?
                .as_second()
                .try_into()
                .ok()?,
            number: number.parse().ok()?,
        };
        (parsed.to_string() == name).then_some(parsed)
    }

    pub fn until_ns(self) -> u64 {
        self.until.saturating_add(1).saturating_mul(SECOND)
    }
}

pub fn open_folder(path: &std::path::Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Those with our extension, whoever has named them.
pub fn list(folder: &File) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        names.extend(
            entry?.file_name().to_str().ok().filter(|name| name.ends_with(EXTENSION)).map(str::to_owned),
        );
    }
    names.sort_unstable();
    Ok(names)
}

/// With its length. `None` if it has been deleted, or is no plain file.
pub fn open_file(folder: &File, name: &str) -> io::Result<Option<(File, u64)>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match openat(folder, name, flags, Mode::empty()) {
        Ok(file) => File::from(file),
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::LOOP | rustix::io::Errno::NXIO) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let found = file.metadata()?;
    Ok(found.is_file().then_some((file, found.len())))
}
