/*
 * A client's calls by its mailbox: preload/exchange.c and daemon/core/mailboxes.c.
 *
 * Either end may stop spinning at any step, and any message may have descriptors. A client that is
 * stopped or killed is one that takes no more steps, and the daemon never waits for one.
 *
 * Must hold: each request is served once, the client gets the reply to that request, and the two
 * never both sleep.
 */
#define CALLS 3

mtype = { CLOSED, OPEN, USED, BY_SOCKET, AWAITED, IS_HERE };

mtype door = CLOSED;
mtype reply = BY_SOCKET;
byte body;
chan requests = [2] of { byte };
chan replies = [2] of { byte };
bool done;

active proctype client() {
	byte call, got;
	mtype old;

	for (call : 1 .. CALLS) {
		old = BY_SOCKET;
		if
		:: door == OPEN ->
			reply = AWAITED;
			if
			:: body = call;
				atomic { old = door; door = (old == OPEN -> USED : old) }
			:: old = CLOSED /* it has descriptors */
			fi;
			if
			:: old != OPEN -> requests ! call
			:: else
			fi;
#ifdef GIVES_UP_BY_A_STORE
			old = reply;
			reply = BY_SOCKET
#else
			atomic { old = reply; reply = BY_SOCKET }
#endif
		:: else -> requests ! call
		fi;
		if
		:: old == IS_HERE -> got = body
		:: else -> replies ? got
		fi;
		assert(got == 100 + call)
	}
	done = true
}

byte served;
bool listed;

inline serve(request) {
	served++;
	assert(request == served);
	if
	:: !listed -> door = OPEN; listed = true
	:: skip
	fi;
	sent = false;
	if
	:: reply == AWAITED ->
		if
		:: body = 100 + request;
#ifdef REPLIES_BY_A_STORE
			reply = IS_HERE;
			sent = true
#else
			atomic { sent = reply == AWAITED; reply = (sent -> IS_HERE : reply) }
#endif
		:: reply = BY_SOCKET /* it has descriptors */
		fi
	:: else
	fi;
	if
	:: !sent -> replies ! 100 + request
	:: else
	fi
}

active proctype daemon() {
	byte request;
	bool sent;

end:	do
	:: requests ? request -> serve(request)
	:: listed && door == USED -> request = body; door = OPEN; serve(request)
#ifdef CLOSES_BY_A_STORE
	:: listed && door == OPEN -> door = CLOSED; listed = false
#else
	:: atomic { listed && door == OPEN -> door = CLOSED; listed = false }
#endif
	od
}

active proctype both_sleep() {
	timeout -> assert(done)
}
