//! What each address answers. Nothing here changes anything.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::{Method, Request, StatusCode, header::HOST};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    board::{Board, ServedJvm},
    metrics::{self, label_text},
    profiles::{Accumulated, MAX_WINDOWS, ProfileKind},
};
use crate::{engine::fleet::ROUND_NS, friendly, sync::lock};

pub const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const INDEX: &str = "hotspot-top serves:\n/metrics\n/targets\n/jvm/PID/metrics\n/jvm/PID/debug/pprof/{profile,allocs,mutex,block}[?seconds=N]\n";
/// As in Go.
const CPU_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;
const POLL: Duration = Duration::from_millis(250);

pub struct Site {
    pub board: Arc<Mutex<Board>>,
    pub sample_period_ns: u64,
}

pub struct Answer {
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

pub struct Refusal(pub StatusCode, pub String);

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

fn answer(content_type: &'static str, body: impl Into<Vec<u8>>) -> Result<Answer, Refusal> {
    Ok(Answer { content_type, body: body.into() })
}

fn seconds_in(query: &str) -> Result<Option<u64>, Refusal> {
    let mut pairs = form_urlencoded::parse(query.as_bytes());
    let Some((_, text)) = pairs.find(|(name, text)| name == "seconds" && !text.is_empty()) else {
        return Ok(None);
    };
    let seconds = text.parse().ok().filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
    seconds.map(Some).ok_or_else(|| {
        Refusal(StatusCode::BAD_REQUEST, format!("seconds must be a whole number from 1 to {MAX_SECONDS}"))
    })
}

/// Prometheus's HTTP service discovery. Each JVM is at the address that the client has used for this.
fn targets(board: &Board, address: &str) -> String {
    let group = |ServedJvm { jvm, .. }: &ServedJvm| {
        let pid = jvm.facts.pid;
        let main = jvm.facts.main_class.as_deref().map(friendly::main_name).filter(|main| !main.is_empty());
        let labels = json!({
            "pid": pid.to_string(),
            "service_name": label_text(main.unwrap_or("java")),
            "container_id": jvm.container.as_deref().unwrap_or_default(),
            "__metrics_path__": format!("/jvm/{pid}/metrics"),
            "__profile_path_prefix__": format!("/jvm/{pid}"),
        });
        json!({ "targets": [address], "labels": labels })
    };
    board.jvms.values().map(group).collect::<serde_json::Value>().to_string()
}

/// The ticks that end within the time. A JVM that exits gives what there is.
async fn window(served: &ServedJvm, kind: ProfileKind, seconds: u64) -> Result<Accumulated, Refusal> {
    let window = lock(&served.profiles).open_window(kind).ok_or_else(|| {
        Refusal(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{MAX_WINDOWS} profiles of this JVM are being taken already"),
        )
    })?;
    let end = Instant::now() + Duration::from_secs(seconds);
    loop {
        // An idle JVM's next tick can be a round away.
        let end = if lock(&window).span.length() == 0 { end + Duration::from_nanos(ROUND_NS) } else { end };
        if Instant::now() >= end || lock(&served.profiles).has_ended {
            return Ok(lock(&window).clone());
        }
        sleep(POLL.min(end - Instant::now())).await;
    }
}

impl Site {
    fn jvm(&self, pid: &str) -> Result<ServedJvm, Refusal> {
        let served = pid.parse().ok().and_then(|pid| lock(&self.board).jvm(pid).cloned());
        served.ok_or_else(|| {
            Refusal(
                StatusCode::NOT_FOUND,
                "no JVM with this PID is watched: /targets lists those that are".into(),
            )
        })
    }

    async fn profile(&self, served: ServedJvm, kind: ProfileKind, query: &str) -> Result<Answer, Refusal> {
        if served.views.get(&kind.view()) != Some(&true) && !served.views.is_empty() {
            let why =
                "this profile cannot be taken on this JVM and kernel: `hotspot-top doctor -p PID` says why";
            return Err(Refusal(StatusCode::NOT_IMPLEMENTED, why.into()));
        }
        let seconds = seconds_in(query)?;
        let since_attach = seconds.is_none().then(|| lock(&served.profiles).since_attach(kind)).flatten();
        let profile = match since_attach {
            Some(all) => all,
            None => window(&served, kind, seconds.unwrap_or(CPU_SECONDS)).await?,
        };
        answer("application/octet-stream", profile.encode(self.sample_period_ns)?)
    }

    /// `own_address` is the one that the client has reached.
    pub async fn answer(&self, request: Request<()>, own_address: SocketAddr) -> Result<Answer, Refusal> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are answered".into()));
        }
        let board = || lock(&self.board).clone();
        match request.uri().path().split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>()[..] {
            [] => answer(TEXT, INDEX),
            ["metrics"] => answer(METRICS, metrics::of_all(&board())?),
            ["targets"] => {
                let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
                answer("application/json", targets(&board(), host.unwrap_or(&own_address.to_string())))
            }
            ["jvm", pid, "metrics"] => answer(METRICS, metrics::of_jvm(&self.jvm(pid)?)?),
            ["jvm", pid, "debug", "pprof", name] if let Some(kind) = ProfileKind::of_route(name) => {
                self.profile(self.jvm(pid)?, kind, request.uri().query().unwrap_or_default()).await
            }
            _ => Err(Refusal(StatusCode::NOT_FOUND, INDEX.trim_end().into())),
        }
    }
}
