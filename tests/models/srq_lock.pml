/*
 * An SRQ that feeds several CQs: ipc/rq.h, shortcut_push.h and shortcut_deliver.c in
 * preload/datapath, and srq_lock() in the daemon's shortcut/cq_lock.c. cq_ring.pml has the inside of
 * a CQ's lock; here a push is only open, committed or void.
 *
 * Three posters, two of them for the same CQ, and the daemon take receives. The daemon also takes a
 * CQ's lock alone whenever it likes, and has no step that waits for a poster.
 *
 * Must hold: each receive is used once and in order, and a lock is left only with a live holder.
 */
#define POSTERS 3
#define DAEMON POSTERS
#define NOBODY (POSTERS + 1)
#define CQ_OF(who) ((who) % 2)

mtype = { IDLE, OPEN, STAGED, COMMITTED, VOID };

byte cq_holder[2] = NOBODY;
byte srq_holder = NOBODY;
mtype push[POSTERS] = IDLE;	/* the word of the poster's slot */
byte ordinals[POSTERS];		/* in its entry */
byte taken;

byte used;			/* for the assertions */

inline use(receive) {
	assert(receive == used);
	used++
}

inline mark_taken(receive) {
	d_step { taken = (taken == receive -> receive + 1 : taken) }
}

inline unlock_srq() {
#ifdef PLAIN_STORE_TO_UNLOCK
	srq_holder = NOBODY
#else
	d_step { srq_holder = (srq_holder == me -> NOBODY : srq_holder) }
#endif
}

proctype poster(byte me) {
	atomic { cq_holder[CQ_OF(me)] == NOBODY; cq_holder[CQ_OF(me)] = me; push[me] = OPEN }
#ifdef LOOK_BEFORE_THE_LOCK
	ordinals[me] = taken;
#endif
	atomic {
		if
		:: srq_holder == NOBODY -> srq_holder = me
		:: else -> goto leave
		fi
	}
#ifndef LOOK_BEFORE_THE_LOCK
	ordinals[me] = taken;
#endif
	atomic {
		if
		:: push[me] == OPEN -> use(ordinals[me]); push[me] = COMMITTED
		:: push[me] == OPEN -> use(ordinals[me]); push[me] = STAGED
		:: else -> goto unlock
		fi
	}
	if
	:: push[me] == STAGED ->	/* it cannot place its payload, and calls the daemon */
#ifndef UNLOCK_BEFORE_THE_DAEMON_HAS_FINISHED
		cq_holder[CQ_OF(me)] != me && cq_holder[CQ_OF(me)] != DAEMON
#else
		skip
#endif
	:: else ->
#ifdef UNLOCK_BEFORE_TAKING
		unlock_srq();
#endif
		mark_taken(ordinals[me])
	fi;
unlock:	skip;
	unlock_srq();
leave:	atomic { cq_holder[CQ_OF(me)] = (cq_holder[CQ_OF(me)] == me -> NOBODY : cq_holder[CQ_OF(me)]) }
}

inline lock_cq(which) {
	d_step { victim = cq_holder[which]; cq_holder[which] = DAEMON }
	if
	:: victim != NOBODY ->
		d_step { push[victim] = (push[victim] == OPEN -> VOID : push[victim]) }
		if
		:: push[victim] != VOID -> mark_taken(ordinals[victim])
		:: else
		fi
	:: else
	fi
}

#define IS_CALLING(who) (push[who] == STAGED && cq_holder[CQ_OF(who)] == who)

proctype daemon() {
	bool done;
	byte cq, victim, receive;

end:	do
	:: !done || IS_CALLING(0) || IS_CALLING(1) || IS_CALLING(2) ->
		if
		:: cq = 0
		:: cq = 1
		fi;
		if
		:: lock_cq(cq); cq_holder[cq] = NOBODY
		:: !done ->
#ifdef SRQ_LOCK_TAKEN_LAST
			receive = srq_holder;
#else
			d_step { receive = srq_holder; srq_holder = DAEMON }
#endif
#ifndef NO_ENDING_OF_THE_HOLDERS_PUSH
			if
			:: receive != NOBODY -> lock_cq(CQ_OF(receive)); cq_holder[CQ_OF(receive)] = NOBODY
			:: else
			fi;
#endif
			srq_holder = DAEMON;
			lock_cq(cq);
			d_step { receive = taken; use(receive) }
			mark_taken(receive);
			cq_holder[cq] = NOBODY;
			srq_holder = NOBODY
		fi;
		d_step { done = true; cq = 0; victim = 0; receive = 0 }
	od
}

init {
	atomic { run daemon(); run poster(0); run poster(1); run poster(2) }
	timeout;
	assert(taken == used && srq_holder == NOBODY)
}
