import os
import signal
import time

from amends.sdk.recording.repeat_counts import DIGEST_BYTES, RepeatCounter


def test_a_signal_during_the_wait_for_the_lock_gives_no_number_twice():
    counter, digest = RepeatCounter(), b"d" * DIGEST_BYTES
    counter.before_fork()
    counter.after_fork(in_child=False)
    parent_has_taken, has_taken = os.pipe()
    if not (child := os.fork()):
        number = 0
        try:
            os.read(parent_has_taken, 1)
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
            number = counter.take(digest)
        finally:
            os._exit(number)

    first = counter.take(digest)
    os.lockf(counter._file, os.F_LOCK, 0)  # As if the parent were taking another number.
    os.write(has_taken, b".")
    time.sleep(0.3)
    os.lockf(counter._file, os.F_ULOCK, 0)
    os.close(has_taken), os.close(parent_has_taken)

    assert (first, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == (1, 2)
