//! Which kind of wait a stall is. The system call says much, and the innermost frames say the rest.

use hotspot_common::stall::java_wait;

use crate::{
    jvm::stalls::StallCause,
    model::{FrameKind, Name, Stack, UNKNOWN, WaitKey, WaitKind},
};

const TASK: &str = "[a task]";
const TIMER: &str = "[a timer]";
pub const VM_WORK: &str = "[the VM's work]";

/// How the names end of the methods that wait for want of work, with what they wait for.
const IDLE: &[(&str, &str)] = &[
    ("ThreadPoolExecutor.getTask", TASK),
    ("ForkJoinPool.awaitWork", TASK),
    ("ForkJoinPool.runWorker", TASK),
    ("ForkJoinPool.scan", TASK),
    ("QueuedThreadPool$Runner.idleJobPoll", TASK),
    ("QueuedThreadPool.idleJobPoll", TASK),
    ("ReservedThreadExecutor$ReservedThread.reservedWait", TASK),
    ("ReservedThreadExecutor$ReservedThread.waitForTask", TASK),
    ("EnhancedQueueExecutor$PoolThreadNode.park", TASK),
    ("EnhancedQueueExecutor$ThreadBody.run", TASK),
    ("EventExecutor.takeTask", TASK),
    ("CoroutineScheduler$Worker.park", TASK),
    ("SimpleThreadPool$WorkerThread.run", TASK),
    ("AsyncAppenderBase$Worker.run", TASK),
    ("java.util.TimerThread.mainLoop", TIMER),
    ("java.util.concurrent.DelayScheduler.loop", TIMER),
    ("HashedWheelTimer$Worker.waitForNextTick", TIMER),
    ("LightArrayRevolverScheduler.waitNanos", TIMER),
    ("QuartzSchedulerThread.run", TIMER),
    ("ContainerBase$ContainerBackgroundProcessor.run", TIMER),
    ("org.apache.catalina.core.StandardServer.await", TIMER),
    ("jdk.jfr.internal.PlatformRecorder.takeNap", TIMER),
    ("GC$Daemon.run", TIMER),
    ("sun.net.www.http.KeepAliveCache.run", TIMER),
    ("java.lang.ref.Reference.waitForReferencePendingList", VM_WORK),
    ("java.lang.ref.Reference.tryHandlePending", VM_WORK),
    ("ReferenceQueue.remove", VM_WORK),
    ("java.lang.VirtualThread.takeVirtualThreadListToUnblock", VM_WORK),
    ("java.lang.ProcessHandleImpl.waitForProcessExit0", VM_WORK),
    ("java.lang.UNIXProcess.waitForProcessExit", VM_WORK),
];

/// What a method that waits does so through. An executor's queue can be of any class.
fn is_primitive(method: &str) -> bool {
    const PARTS: [&str; 12] = [
        "VirtualThread.park",
        "VirtualThread.sleep",
        "parkVirtualThread",
        "VirtualThreads.park",
        "Unsafe.park",
        "java.util.concurrent.locks.",
        "java.util.concurrent.Semaphore",
        "java.util.concurrent.TimeUnit.",
        "java.lang.Object.wait",
        "java.lang.Thread.sleep",
        "managedBlock",
        "Queue",
    ];
    PARTS.iter().any(|part| method.contains(part)) || method.contains("Deque.")
}

/// What a stack alone says of its wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Posture {
    Idle(&'static str),
    Sleeps,
    Parks { is_for_lock: bool },
    Unknown,
}

impl Posture {
    pub fn of(stack: &Stack) -> Self {
        let mut acquires = false;
        let mut awaits = false;
        let mut sleeps = false;
        let names = || {
            stack
                .frames()
                .filter(|frame| frame.kind != FrameKind::Label)
                .map(|frame| frame.method.name.as_str())
        };
        for name in names() {
            if let Some((_, subject)) = IDLE.iter().find(|(end, _)| name.ends_with(end)) {
                return Self::Idle(subject);
            }
            acquires |= name.contains("Synchronizer.acquire") || name.contains("StampedLock.acquire");
            sleeps |= name.starts_with("java.lang.Thread.sleep");
            awaits |= name.contains(".await");
            if !is_primitive(name) {
                break;
            }
        }
        match names().next().unwrap_or_default() {
            _ if sleeps => Self::Sleeps,
            leaf if leaf.ends_with("Unsafe.park") => Self::Parks { is_for_lock: acquires && !awaits },
            _ => Self::Unknown,
        }
    }

    pub fn is_idle(self) -> bool {
        matches!(self, Self::Idle(_))
    }
}

/// For a park whose stack is not known.
fn is_lock(class: &str) -> bool {
    class.ends_with("Sync") && !class.contains("CountDownLatch") || class.ends_with("StampedLock")
}

fn of_futex(bits: u8, class: Option<&Name>, posture: Posture) -> WaitKey {
    let has = |bit| bits & bit != 0;
    let on_class = |kind| WaitKey::new(kind, class.cloned().unwrap_or_else(|| UNKNOWN.into()));
    let on_blocker = |is_lock| on_class(if is_lock { WaitKind::Lock } else { WaitKind::Condition });
    match posture {
        _ if !has(java_wait::HAS_JAVA_FRAMES) => WaitKey::new(WaitKind::Idle, VM_WORK),
        _ if has(java_wait::ENTERS_MONITOR) => on_class(WaitKind::Lock),
        _ if has(java_wait::IN_OBJECT_WAIT) => on_class(WaitKind::Condition),
        Posture::Sleeps => WaitKey::new(WaitKind::Sleep, ""),
        Posture::Parks { is_for_lock } if is_for_lock || has(java_wait::HAS_BLOCKER) => {
            on_blocker(is_for_lock)
        }
        Posture::Parks { .. } => WaitKey::new(WaitKind::Condition, "[a park]"),
        _ if has(java_wait::IN_NATIVE_CODE) => WaitKey::new(WaitKind::Other, "[native code]"),
        _ if has(java_wait::HAS_BLOCKER) => on_blocker(class.is_some_and(|class| is_lock(class))),
        _ if has(java_wait::MET_SAFEPOINT) => WaitKey::new(WaitKind::Safepoint, ""),
        _ => WaitKey::new(WaitKind::Other, "[VM]"),
    }
}

pub fn classify(cause: &StallCause, posture: Posture) -> WaitKey {
    match (cause, posture) {
        (StallCause::Socket(peer), _) => WaitKey::new(WaitKind::Socket, peer.clone()),
        (StallCause::File(path), _) => WaitKey::new(WaitKind::File, path.clone()),
        (StallCause::Fault, _) => WaitKey::new(WaitKind::PageFault, ""),
        (StallCause::Acceptor, _) => WaitKey::new(WaitKind::Idle, "[a connection]"),
        (StallCause::Selector, _) => WaitKey::new(WaitKind::Idle, "[a selector]"),
        (_, Posture::Idle(subject)) => WaitKey::new(WaitKind::Idle, subject),
        (StallCause::Futex { bits, class }, _) => of_futex(*bits, class.as_ref(), posture),
        (StallCause::Sleep, _) => WaitKey::new(WaitKind::Sleep, ""),
        (StallCause::Other, _) => WaitKey::new(WaitKind::Other, "[kernel]"),
    }
}
