//! The server, and its limits. It has one thread, of low priority, so no client can hold up collection.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    time::sleep,
};

use super::{
    board::Board,
    routes::{Answer, Refusal, Site, TEXT},
};
use crate::{engine, priority};

const MAX_CONNECTIONS: usize = 512;
const MAX_REQUEST_BYTES: usize = 8192;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_READ: Duration = Duration::from_secs(10);
/// In KiB, for the answers that clients have yet to read.
const MAX_UNREAD: u32 = 32 << 10;
const TOO_BUSY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

fn response(outcome: Result<Answer, Refusal>) -> Response<Full<Bytes>> {
    let (status, Answer { content_type, body }) = match outcome {
        Ok(answer) => (StatusCode::OK, answer),
        Err(Refusal(status, why)) => (status, Answer { content_type: TEXT, body: (why + "\n").into() }),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    // The last has `go tool pprof` show why it was refused.
    let headers = [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (ALLOW, "GET, HEAD")];
    let headers = headers.into_iter().chain([(hyper::header::HeaderName::from_static("x-go-pprof"), "1")]);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// One request, and then the connection is closed.
async fn converse(stream: TcpStream, site: &Site, unread: &Semaphore) -> Result<()> {
    let own_address = stream.local_addr()?;
    let answered = Notify::new();
    let room = std::sync::OnceLock::new();
    let service = service_fn(|request: Request<Incoming>| async {
        let outcome = site.answer(request.map(drop), own_address).await.and_then(|answer| {
            let size = u32::try_from(answer.body.len() >> 10).unwrap_or(u32::MAX).min(MAX_UNREAD);
            let busy =
                |_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "too many answers are still being read".into());
            let _ = room.set(unread.try_acquire_many(size).map_err(busy)?);
            Ok(answer)
        });
        answered.notify_one();
        Ok::<_, Infallible>(response(outcome))
    });
    let mut builder = http1::Builder::new();
    builder
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK);
    tokio::select! {
        outcome = builder.serve_connection(TokioIo::new(stream), service) => Ok(outcome?),
        () = async { answered.notified().await; sleep(TIME_TO_READ).await } => Ok(()),
    }
}

async fn accept_all(listener: TcpListener, site: Site) {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let shared = Arc::new((site, Semaphore::new(MAX_UNREAD as usize)));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(permit) = connections.clone().try_acquire_owned() else {
            let _ = stream.into_std().and_then(|mut stream| std::io::Write::write(&mut stream, TOO_BUSY));
            continue;
        };
        let shared = shared.clone();
        tokio::spawn(async move {
            let _ = converse(stream, &shared.0, &shared.1).await;
            drop(permit);
        });
    }
}

pub fn serve(listener: std::net::TcpListener, board: Arc<Mutex<Board>>, sample_period_ns: u64) -> Result<()> {
    let runtime = engine::runtime()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    std::thread::Builder::new().name("server".into()).spawn(move || {
        priority::lower();
        runtime.block_on(accept_all(listener, Site { board, sample_period_ns }))
    })?;
    Ok(())
}
