//! The flags of `record`, and those that choose a stretch of a recording. Scripts rely on these names too.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use clap::Args;

use super::arguments::{OwnArguments, SamplingArguments, duration, pid};
use crate::local_time::TypedTime;

pub const DEFAULT_FOLDER: &str = "/var/lib/hotspot-top";

#[derive(Args)]
#[command(group = clap::ArgGroup::new("jvms").required(true))]
pub struct RecordArguments {
    /// Follow every JVM on this machine, as they start and end
    #[arg(long, group = "jvms")]
    pub all: bool,
    /// Follow these JVMs, until they have ended
    #[arg(short, long, group = "jvms", num_args = 1.., value_delimiter = ',', value_parser = pid)]
    pub pid: Vec<i32>,
    /// The recording's folder [default: /var/lib/hotspot-top, or none with --listen]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Serve metrics and profiles over HTTP; a port alone is on loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// Delete what is older than this
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = time_to_keep)]
    pub keep: Duration,
    /// Delete the oldest once the recording would be larger than this
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size)]
    pub max_size: u64,
    /// Record what fills each heap too, from one census after another within --max-overhead
    #[arg(long)]
    pub heap: bool,
    /// Stop after this long
    #[arg(long, value_parser = duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub sampling: SamplingArguments,
    #[command(flatten)]
    pub own: OwnArguments,
}

#[derive(Args, Clone, Copy, Default)]
pub struct TimeArguments {
    /// In a recording: from this time of day, date and time, or time before its end (10m)
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<TypedTime>,
    /// In a recording: up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<TypedTime>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct StretchArguments {
    /// In a recording: the JVM [default: the only one in that time]
    #[arg(short, long, value_parser = pid)]
    pub pid: Option<i32>,
    #[command(flatten)]
    pub times: TimeArguments,
}

#[derive(Args)]
pub struct EarlierArguments {
    /// The JVM to compare with [default: that of -p]
    #[arg(long, value_name = "PID", value_parser = pid)]
    before_pid: Option<i32>,
    /// The start of the time to compare with [default: the same time, unless --before-until is given]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    before_since: Option<TypedTime>,
    /// Its end
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    before_until: Option<TypedTime>,
}

impl TimeArguments {
    pub fn is_given(self) -> bool {
        self.since.is_some() || self.until.is_some()
    }
}

impl StretchArguments {
    pub fn is_given(self) -> bool {
        self.pid.is_some() || self.times.is_given()
    }
}

impl EarlierArguments {
    pub fn own(&self) -> StretchArguments {
        StretchArguments {
            pid: self.before_pid,
            times: TimeArguments { since: self.before_since, until: self.before_until },
        }
    }

    pub fn or(&self, later: StretchArguments) -> StretchArguments {
        let own = self.own();
        StretchArguments {
            pid: own.pid.or(later.pid),
            times: if own.times.is_given() { own.times } else { later.times },
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let on_loopback = text
        .strip_prefix(':')
        .unwrap_or(text)
        .parse()
        .ok()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6))
        .ok_or("give a port, or an address of this machine and a port, such as 9464 or 0.0.0.0:9464")
}

/// It deletes, so a number that may mean days is not taken for seconds.
fn time_to_keep(text: &str) -> Result<Duration, &'static str> {
    const FORMS: &str = "give a time with its unit, from 10s to a year, such as 24h or 14d";
    let has_unit = text.trim().parse::<f64>().is_err();
    duration(text).ok().filter(|&time| has_unit && time >= Duration::from_secs(10)).ok_or(FORMS)
}

fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.0);
    size.filter(|&bytes| bytes >= 64_000).ok_or("give a size of 64K or more, such as 500M or 2GiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_is_on_loopback() {
        for text in ["9464", ":9464", " 9464 ", "127.0.0.1:9464", "localhost:9464", "http://127.0.0.1:9464/"]
        {
            assert_eq!(address(text).unwrap().to_string(), "127.0.0.1:9464", "{text}");
        }
        assert_eq!(address("[::]:80").unwrap().to_string(), "[::]:80");
        assert!(["", "70000", "127.0.0.1"].iter().all(|text| address(text).is_err()));
    }

    #[test]
    fn limits_need_their_units() {
        assert_eq!(["1G", "1g", "1 GB", "1000M"].map(size), [Ok(1_000_000_000); 4]);
        assert_eq!(["1d", "24h", " 24 h"].map(time_to_keep), [Ok(Duration::from_secs(86_400)); 3]);
        assert!(size("100").is_err() && time_to_keep("24").is_err());
    }
}
