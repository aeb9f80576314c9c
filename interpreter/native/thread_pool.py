"""A work-stealing thread pool in LLVM IR, which runs the parallel loops of native code.

Each thread has its own share of a job's blocks, so it meets the same data from job to job. It then
steals from the far end of the other shares, so a caller never waits for a sleeping thread. A thread
spins for about half a millisecond after a job, and then sleeps.
"""

from __future__ import annotations

import platform

MAX_THREADS = 256
_SPINS = 1 << 15  # about half a millisecond, after which an idle thread sleeps

_PAUSE = {"x86_64": "call void @llvm.x86.sse2.pause()"}.get(platform.machine(), "fence seq_cst")

# A share is {blocks left, end, blocks taken at a time, function, context, start}, in its own cache
# line. A thread reads the rest only after it has taken blocks, which keeps the job from ending.
_SHARE_FIELDS = "\n".join(
    f"%{name}.field = getelementptr %Share, ptr %share, i64 0, i32 {number}"
    for number, name in enumerate(("end", "grain", "function", "context", "start"), start=1)
)
_CANCELLED = "ptr getelementptr (i64, ptr @cancelled, i64 1)"

SOURCE = f"""
%Share = type {{ i64, i64, i64, ptr, ptr, i64, [10 x i64] }}
@wanted = global i64 1
@started = internal global i64 0
@busy = internal global i64 0, align 128
@asleep = internal global i64 0, align 128
@pending = internal global i64 0, align 128
; The workers' %state: with no host, its middle field tells them that the job is cancelled.
@cancelled = internal global [3 x i64] zeroinitializer, align 128
@shares = internal global [{MAX_THREADS} x %Share] zeroinitializer, align 128
@mutex = internal global [32 x i64] zeroinitializer, align 128
@condition = internal global [32 x i64] zeroinitializer, align 128

define void @reset() {{
  store i64 1, ptr @started
  store i64 0, ptr @busy
  store i64 0, ptr @asleep
  store [3 x i64] zeroinitializer, ptr @cancelled
  call void @llvm.memset.p0.i64(ptr @shares, i8 0, i64 {MAX_THREADS * 128}, i1 false)
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @condition, ptr null)
  ret void
}}

define internal void @cancel() {{
  store atomic i64 1, {_CANCELLED} monotonic, align 8
  ret void
}}

define internal i1 @is_on() {{
  %flag = load atomic i64, {_CANCELLED} monotonic, align 8
  %is_on = icmp eq i64 %flag, 0
  ret i1 %is_on
}}

; Runs what is left of one share, and returns how many blocks that was.
define internal i64 @drain(i64 %number, i1 %is_own, ptr %state) {{
start:
  %share = getelementptr %Share, ptr @shares, i64 %number
  {_SHARE_FIELDS}
  %side = select i1 %is_own, ptr %start.field, ptr %end.field
  br label %look
look:
  %done = phi i64 [0, %start], [%more_done, %next]
  %seen = load atomic i64, ptr %share acquire, align 8
  %has_work = icmp sgt i64 %seen, 0
  br i1 %has_work, label %take, label %finish
take:
  %grain = load atomic i64, ptr %grain.field monotonic, align 8
  %left = atomicrmw sub ptr %share, i64 %grain acq_rel
  %took = icmp sgt i64 %left, 0
  br i1 %took, label %check, label %finish
check:
  %count = call i64 @llvm.smin.i64(i64 %left, i64 %grain)
  %more_done = add i64 %done, %count
  %is_on = call i1 @is_on()
  br i1 %is_on, label %run, label %next
run:
  %backward = sub i64 0, %count
  %move = select i1 %is_own, i64 %count, i64 %backward
  %edge = atomicrmw add ptr %side, i64 %move monotonic
  %moved = add i64 %edge, %move
  %function = load ptr, ptr %function.field
  %context = load ptr, ptr %context.field
  %first = select i1 %is_own, i64 %edge, i64 %moved
  %stop = add i64 %first, %count
  %succeeded = call i1 %function(ptr %context, ptr %state, i64 %first, i64 %stop)
  br i1 %succeeded, label %next, label %interrupted
interrupted:
  call void @cancel()
  br label %next
next:
  br label %look
finish:
  %has_done = icmp sgt i64 %done, 0
  br i1 %has_done, label %report, label %leave
report:
  atomicrmw sub ptr @pending, i64 %done acq_rel
  br label %leave
leave:
  ret i64 %done
}}

define internal void @work_and_steal(i64 %own, ptr %state) {{
start:
  %threads = load atomic i64, ptr @started monotonic, align 8
  br label %visit
visit:
  %k = phi i64 [0, %start], [%following, %more]
  %sum = add i64 %own, %k
  %number = urem i64 %sum, %threads
  %is_own = icmp eq i64 %k, 0
  call i64 @drain(i64 %number, i1 %is_own, ptr %state)
  %following = add i64 %k, 1
  %pending = load atomic i64, ptr @pending monotonic, align 8
  %is_over = icmp eq i64 %pending, 0
  br i1 %is_over, label %done, label %more
more:
  %has_more = icmp slt i64 %following, %threads
  br i1 %has_more, label %visit, label %done
done:
  ret void
}}

define internal ptr @worker(ptr %argument) {{
start:
  %own = ptrtoint ptr %argument to i64
  %share = getelementptr %Share, ptr @shares, i64 %own
  br label %awake
awake:
  br label %spin
spin:
  %spins = phi i64 [0, %awake], [%more_spins, %idle]
  %left = load atomic i64, ptr %share monotonic, align 8
  %has_work = icmp sgt i64 %left, 0
  br i1 %has_work, label %work, label %idle
work:
  call void @work_and_steal(i64 %own, ptr @cancelled)
  br label %awake
idle:
  {_PAUSE}
  %more_spins = add i64 %spins, 1
  %wanted = load atomic i64, ptr @wanted monotonic, align 8
  %is_wanted = icmp slt i64 %own, %wanted
  %keeps_spinning = icmp slt i64 %more_spins, {_SPINS}
  %goes_on = and i1 %is_wanted, %keeps_spinning
  br i1 %goes_on, label %spin, label %sleep
sleep:
  call i32 @pthread_mutex_lock(ptr @mutex)
  %needs_waking = zext i1 %is_wanted to i64
  atomicrmw or ptr @asleep, i64 %needs_waking seq_cst
  call i32 @pthread_cond_wait(ptr @condition, ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %awake
}}

define void @wake_workers() {{
  call i32 @pthread_mutex_lock(ptr @mutex)
  store atomic i64 0, ptr @asleep seq_cst, align 8
  call i32 @pthread_cond_broadcast(ptr @condition)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret void
}}

; Starts threads until there are %wanted, or no more can be had, and returns how many there are.
define internal i64 @start_threads(i64 %wanted) {{
start:
  %handle = alloca [2 x i64]
  br label %count
count:
  %started = load i64, ptr @started
  %lacks = icmp slt i64 %started, %wanted
  br i1 %lacks, label %create, label %done
create:
  %argument = inttoptr i64 %started to ptr
  %status = call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr %argument)
  %created = icmp eq i32 %status, 0
  br i1 %created, label %note, label %done
note:
  atomicrmw add ptr @started, i64 1 seq_cst
  br label %count
done:
  %threads = call i64 @llvm.smin.i64(i64 %started, i64 %wanted)
  ret i64 %threads
}}

define i1 @pir_parallel_for(ptr %function, ptr %context, ptr %state, i64 %count, i64 %useful) {{
start:
  %allowed = load atomic i64, ptr @wanted monotonic, align 8
  %wanted = call i64 @llvm.smin.i64(i64 %allowed, i64 %useful)
  %is_alone = icmp sle i64 %wanted, 1
  br i1 %is_alone, label %alone, label %lock
lock:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %plan, label %alone
alone:
  %succeeded = call i1 %function(ptr %context, ptr %state, i64 0, i64 %count)
  ret i1 %succeeded
plan:
  %threads = call i64 @start_threads(i64 %wanted)
  %each = udiv i64 %count, %threads
  %fraction = lshr i64 %each, 3
  %grain = call i64 @llvm.smax.i64(i64 %fraction, i64 1)
  store atomic i64 %count, ptr @pending monotonic, align 8
  br label %distribute
distribute:
  %following = phi i64 [%threads, %plan], [%k, %distribute]
  %end = phi i64 [%count, %plan], [%first, %distribute]
  %k = sub i64 %following, 1
  %before = mul i64 %count, %k
  %first = udiv i64 %before, %threads
  %size = sub i64 %end, %first
  %share = getelementptr %Share, ptr @shares, i64 %k
  {_SHARE_FIELDS}
  store i64 %first, ptr %start.field
  store i64 %end, ptr %end.field
  store atomic i64 %grain, ptr %grain.field monotonic, align 8
  store ptr %function, ptr %function.field
  store ptr %context, ptr %context.field
  store atomic i64 %size, ptr %share release, align 8
  %has_more = icmp sgt i64 %k, 0
  br i1 %has_more, label %distribute, label %listen
listen:
  %asleep = load atomic i64, ptr @asleep monotonic, align 8
  %all_awake = icmp eq i64 %asleep, 0
  br i1 %all_awake, label %work, label %wake
wake:
  call void @wake_workers()
  br label %work
work:
  call void @work_and_steal(i64 0, ptr %state)
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%more_spins, %spin], [0, %yield], [0, %poll], [0, %interrupted]
  %pending = load atomic i64, ptr @pending acquire, align 8
  %is_over = icmp eq i64 %pending, 0
  br i1 %is_over, label %done, label %spin
spin:
  {_PAUSE}
  %more_spins = add i64 %spins, 1
  %keeps_spinning = icmp slt i64 %more_spins, {_SPINS}
  br i1 %keeps_spinning, label %wait, label %yield
yield:
  call i32 @sched_yield()
  %may_poll = call i1 @is_on()
  br i1 %may_poll, label %poll, label %wait
poll:
  %is_quiet = call i1 @pir_poll(ptr %state)
  br i1 %is_quiet, label %wait, label %interrupted
interrupted:
  call void @cancel()
  br label %wait
done:
  %is_on = call i1 @is_on()
  br i1 %is_on, label %unlock, label %recover
recover:
  store atomic i64 0, {_CANCELLED} monotonic, align 8
  br label %unlock
unlock:
  store atomic i64 0, ptr @busy release, align 8
  ret i1 %is_on
}}

declare i1 @pir_poll(ptr)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
"""
