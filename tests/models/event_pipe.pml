/*
 * A poster that wakes the consumer itself: ipc/ticket.h, send_ticket() in the library's wake.c, its
 * sleep.c, and the daemon's event_pipe.c. wake_up.pml has the arming and the doorbell, which are
 * each one step here.
 *
 * Two posters each push once, and one of them may stop for good at any step. The daemon may take a
 * poster for stalled at any moment. The consumer waits in poll(), in a nap or on the socket; a nap
 * has no time limit here, so none hides a lost wake-up.
 *
 * Must hold: the consumer is not left waiting with an entry whose poster has returned from its call;
 * it gets no more events than there were firings; and a channel that poll() has found readable
 * has an event.
 */
#define NONE 0

bool armed = true;
byte fired, claimed;
byte ticket;
bool unfinished;

byte pipe_id = 1;		/* as posters see it; the closed one, 1, is followed by 2 */
byte watched = 1;		/* the pipe that is in the epoll set */
chan pipes[3] = [2] of { byte };
byte in_socket, news;
bool napping, sleeping, moving, rung;
bool asks;			/* the consumer, for a new pipe */

byte entries, polled, must_be_polled, events;

#define owed (fired != claimed || unfinished)
#define readable (in_socket || len(pipes[watched]) > 0)

inline may_stop() {
	if
	:: me == 0 -> goto stopped
	:: skip
	fi
}

inline announce() {
	d_step { news++; napping = false }
}

proctype poster(byte me) {
	byte mine, id, number;

	atomic { entries++; number = entries; fired = fired + armed; armed = false }
	may_stop();
	if
	:: !owed -> goto done
	:: else
	fi;
	atomic { id = pipe_id; if :: id == NONE || sleeping -> goto ring :: else fi }
	atomic {
		if
		:: !ticket && fired == claimed + 1 -> claimed++; ticket = fired; mine = fired; unfinished = true
		:: else -> if :: owed -> goto ring :: else -> goto done fi
		fi
	}
#ifdef FINISHED_BEFORE_WRITING
	unfinished = unfinished && ticket != mine;
#endif
	may_stop();
#ifndef NO_LOOK_AT_THE_PIPES_ID
	if
	:: id != pipe_id -> may_stop(); goto ring
	:: else
	fi;
#endif
	may_stop();
	pipes[id]!mine;
	may_stop();
#ifndef NO_WAKING_OF_NAPPERS
	announce();
#endif
#ifndef NO_LOOK_AT_SLEEPERS
	if
	:: sleeping -> may_stop(); goto ring
	:: else
	fi;
#endif
	unfinished = unfinished && ticket != mine;
	goto done;
ring:	rung = true;
done:	atomic { must_be_polled = (number > must_be_polled -> number : must_be_polled); number = 0; id = 0; mine = 0 }
stopped:
	skip
}

inline send_in_place(which) {
	atomic { won = (which && ticket == which); if :: won -> ticket = NONE; unfinished = false :: else fi }
	if
	:: won -> won = false; in_socket++; announce()
	:: else
	fi
}

inline empty_into_socket() {
	do
	:: atomic { nempty(pipes[watched]) -> pipes[watched]?record }
		send_in_place(record)
	:: empty(pipes[watched]) -> record = 0; break
	od
}

proctype daemon() {
	byte due, record, stalled;
	bool won;

end:	do
	:: atomic { rung -> rung = false }
		d_step { due = fired - claimed; claimed = fired }
		if
		:: due -> in_socket = in_socket + due; due = 0; announce()
		:: else
		fi;
		if
		:: unfinished && sleeping -> moving = true; empty_into_socket(); moving = false
		:: else
		fi;
		stalled = (unfinished -> ticket : NONE)
	:: stalled && (stalled != ticket || !unfinished) -> stalled = NONE
	:: stalled && stalled == ticket && unfinished ->
		moving = true;
		empty_into_socket();
#ifndef PIPE_LEFT_OPEN
		if
		:: ticket == stalled && watched ->
			pipe_id = NONE;
			watched = NONE;
			record = ticket;
			send_in_place(record)
		:: else
		fi;
#endif
		send_in_place(stalled);
		atomic { moving = false; stalled = NONE; record = 0 }
	:: atomic { watched == NONE && asks -> watched = 2; pipe_id = 2; asks = false }
	od
}

inline try_both() {
	do
	:: atomic { in_socket -> in_socket--; got = true; break }
	:: atomic { nempty(pipes[watched]) -> pipes[watched]?record }
#ifdef RECORD_TAKEN_FOR_THE_EVENT
		got = true;
#else
		got = false;
#endif
		atomic {
			if
			:: ticket == record -> ticket = NONE; unfinished = false; got = true
			:: else
			fi;
			record = 0
		}
		if
		:: got -> break
		:: else
		fi
	:: !readable -> break
	od
}

proctype consumer() {
	byte record, seen;
	bool got;

	do
	::	if
		:: true ->
end_poll:		readable;
			try_both();
#ifndef NO_WAIT_FOR_A_MOVE
			do
			:: got -> break
			:: atomic { !got && !moving && readable } -> try_both()
			:: !got && !moving && !readable -> break
			od;
#endif
			assert(got)
		:: true ->
			do
			:: got -> break
			:: else ->
				seen = news;
				try_both();
				atomic { napping = !got && seen == news; seen = 0 }
end_nap:			!napping
			od
		:: true ->
#ifdef SLEEPER_COUNTED_AFTER_LOOKING
			try_both();
			sleeping = true;
#else
			sleeping = true;
			try_both();
#endif
			if
			:: !got ->
end_sleep:			atomic { in_socket -> in_socket-- }
			:: else
			fi;
			sleeping = false
		fi;
		atomic { got = false; events++; assert(events <= fired); asks = watched == NONE && events == 1 }
		d_step { armed = true; polled = entries }
	od
}

init {
	atomic { run poster(0); run poster(1); run daemon(); run consumer() }
	timeout;
	assert(polled >= must_be_polled)
}
