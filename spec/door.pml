/* A model of one run: two processes race for it, and serve a plain hook's request or two turns with an effect each.
 *
 *     spin -a door.pml && cc -O2 -o pan pan.c && ./pan -a
 *
 * `spin -DNAME -a door.pml` builds in the bug NAME, which the search must find. `make proof` does all of them.
 * Time is left out: a time-out, a back-off or a sleep may end at any moment.
 */
#define TURNS 2
#define RESTARTS 2 /* The budgets of the two lanes. */
#define FAILURES 1
#ifndef FAULTS
#define FAULTS 3 /* Crashes, power cuts, failed commits, drains, changes of code, lost claims and transient failures, in all. */
#endif

mtype = { admitted, accepted, rejected, failed, unknown }; /* A request's status; 0 is no record. */
mtype = { queued, running, waiting, done, aborted, held }; /* A turn's state, with `failed`. */
mtype = { due, called, overdue };                          /* How far a process is with a dispatch. */
mtype = { entered, intended, acted, finished };            /* How far it is with a pass. */
mtype = { original, edited, dropped };                     /* The effect's arguments in some code, if it has the effect. */

typedef Store {
    byte generation;
    mtype status;
    byte admissions;
    mtype turn[TURNS];
    mtype intent[TURNS]; /* The digest of the effect's arguments; 0 is no intent. */
    bool result[TURNS];
    byte passes[TURNS];
    byte restarts[TURNS];
    byte failures[TURNS]
}

Store log;        /* What has been written. */
Store disk;       /* What has been synced. */
bool writing;     /* SQLite's write lock. */
byte claim;       /* Who holds the run: a pid plus one, or 0. */
byte faults = FAULTS;
byte submits = 3; /* How often the plain request is sent. */
bool clients;     /* There are clients about. */
bool plain;       /* The run has a plain hook, and not Turns. */
mtype deployed = original;

/* What the world has seen, which no crash takes back. */
bool seen_record;
mtype seen_turn[TURNS];
byte dispatches, refusals;
byte starts[TURNS], transients[TURNS];
mtype started_with[TURNS];

/* The rules. A search names the one that it breaks. */
hidden byte admitted_first, dispatched_once, intent_first, effect_once, never_erased, one_writer;
hidden byte one_continuation, separate_budgets, one_at_a_time, an_end_stands, same_replay, i;
#define CHECK(rule, condition) rule = (condition); assert(rule)

#define ENDED(state) (state == done || state == aborted || state == held || state == failed)
#define OPEN(state) (state == queued || state == running || state == waiting)
#define NEXT (OPEN(log.turn[0]) -> 0 : 1)
#ifdef NO_WAKE_FOR_A_WAIT
#define NEEDS_WAKE (OPEN(log.turn[NEXT]) && log.turn[NEXT] != waiting)
#else
#define NEEDS_WAKE OPEN(log.turn[NEXT])
#endif
#ifdef IGNORE_THE_FENCE
#define OURS true
#else
#define OURS (mine == log.generation)
#endif
/* An abort that was stored meanwhile beats whatever a pass has to store. */
#ifdef LATE_RESULT_WINS
#define LIVE true
#else
#define LIVE (log.turn[t] == running)
#endif
/* Whether a replay brings the arguments that the stored effect was started with. */
#ifdef SKIP_THE_DIGEST
#define FITS true
#else
#define FITS (log.intent[t] == code)
#endif

inline copy(from, to) {
    to.generation = from.generation; to.status = from.status; to.admissions = from.admissions;
    for (i : 0 .. TURNS - 1) {
        to.turn[i] = from.turn[i]; to.intent[i] = from.intent[i]; to.result[i] = from.result[i];
        to.passes[i] = from.passes[i]; to.restarts[i] = from.restarts[i]; to.failures[i] = from.failures[i]
    }
    skip
}

inline check_store() {
    CHECK(never_erased, !seen_record || log.status);
    CHECK(one_at_a_time, !(OPEN(log.turn[0]) && (log.turn[1] == running || log.turn[1] == waiting)));
    for (i : 0 .. TURNS - 1) {
        CHECK(never_erased, !seen_turn[i] || log.turn[i]);
        CHECK(an_end_stands, !ENDED(seen_turn[i]) || log.turn[i] == seen_turn[i]);
        CHECK(one_continuation, log.restarts[i] + log.failures[i] <= log.passes[i]);
        CHECK(one_continuation, log.passes[i] <= 1 + log.restarts[i] + log.failures[i]);
        CHECK(separate_budgets, log.failures[i] <= transients[i])
    }
    skip
}

inline publish() {
    seen_record = seen_record || log.status;
    for (i : 0 .. TURNS - 1) { seen_turn[i] = log.turn[i] }
    skip
}

/* A commit is begin(), its writes, then land(). */
inline begin() {
    if
    :: OURS -> writing = true; CHECK(one_writer, mine == log.generation)
    :: else -> goto exit
    fi
}

inline land() {
    atomic {
#ifdef ACK_BEFORE_SYNC
        d_step { publish() }
#endif
        if
        :: d_step { check_store(); copy(log, disk); publish(); writing = false }
        /* The process dies or the sync fails. The write may be there all the same, or the power may have gone. */
        :: faults -> faults--; writing = false; goto exit
        :: faults -> d_step { faults--; writing = false; copy(disk, log); check_store() }; goto exit
        fi
    }
}

inline interrupt() {
    if
    :: log.restarts[t] < RESTARTS -> log.restarts[t]++; log.turn[t] = waiting
    :: else -> log.turn[t] = held
    fi
}

inline fail_for_now() {
    if
    :: log.failures[t] < FAILURES -> log.failures[t]++; log.turn[t] = waiting
    :: else -> log.turn[t] = failed
    fi
}

inline recover() {
    if
#ifdef ERASE_A_LEFTOVER
    :: log.status == admitted -> log.status = 0
#else
    :: log.status == admitted -> log.status = unknown
#endif
    :: else
    fi;
    t = NEXT;
#ifndef NO_RECOVERY
    if
    :: log.turn[t] == running -> interrupt()
#ifdef CONTINUE_TWICE
    :: log.turn[t] == waiting -> interrupt()
#endif
    :: else
    fi;
#endif
    t = 0
}

inline dispatch() {
    dispatches++;
    CHECK(admitted_first, dispatches <= disk.admissions);
    CHECK(dispatched_once, dispatches <= 1 + refusals);
    call = called
}

inline act() {
    starts[t]++; started_with[t] = code;
    CHECK(intent_first, disk.intent[t]);
    CHECK(effect_once, starts[t] == 1);
    pass = acted
}

inline hold() {
    log.turn[t] = held; pass = 0
}

/* The code that answers agrees with what the world has seen of the turn. */
inline answer() {
    CHECK(same_replay, !starts[t] || started_with[t] == code);
    log.turn[t] = done; pass = 0
}

active [2] proctype Instance() {
    byte mine, t;
    mtype call, pass, code;

end_down:
    /* The host starts an instance for a client or for stored work. */
    atomic {
        !claim && (clients || NEEDS_WAKE) -> claim = _pid + 1;
        if
        :: faults && log.turn[0] && deployed == original -> faults--; if :: deployed = edited :: deployed = dropped fi
        :: skip
        fi;
        code = deployed
    }
    atomic { !writing -> writing = true; log.generation++; mine = log.generation; recover() }
    land();

end_serving:
    do
    /* A plain hook: admit, dispatch, perhaps time out, and settle, perhaps late. */
    :: atomic {
        clients && plain && submits && !call && !writing -> submits--; begin();
        if
#ifdef REDISPATCH_UNKNOWN
        :: log.status == unknown -> log.status = admitted; log.admissions++; call = due
#endif
        :: !log.status || log.status == rejected -> log.status = admitted; log.admissions++; call = due
#ifdef DISPATCH_BEFORE_COMMIT
            ; dispatch()
#endif
        :: else
        fi
        }; land()
    :: atomic { call == due -> dispatch() }
    :: atomic { call == called && !writing -> begin(); log.status = unknown; call = overdue }; land()
    :: atomic {
        (call == called || call == overdue) && !writing -> begin(); call = 0;
        if
        :: log.status = accepted
        :: log.status = failed
        :: log.status = rejected; refusals++
        fi
        }; land()

    /* Turns: admit and queue in one commit, abort, and start whatever is next. */
    :: atomic {
        clients && !plain && !log.turn[1] && !writing -> begin(); log.turn[(log.turn[0] -> 1 : 0)] = queued
        }; land()
    :: atomic { clients && OPEN(log.turn[0]) && !writing -> begin(); log.turn[0] = aborted }; land()
    :: atomic {
        !pass && (log.turn[NEXT] == queued || log.turn[NEXT] == waiting) && !writing -> begin();
#ifdef SKIP_THE_QUEUE
        t = (log.turn[1] == queued -> 1 : NEXT);
#else
        t = NEXT;
#endif
        log.turn[t] = running; log.passes[t]++; pass = entered
        }; land()

    /* A pass: store the intent, act, store the result, and return or raise TransientError. */
    :: atomic {
        pass == entered && !writing -> begin();
        if
        :: !LIVE -> pass = 0
        :: LIVE && code == dropped -> pass = finished
        :: LIVE && code != dropped && log.result[t] -> if :: FITS -> pass = finished :: else -> hold() fi
#ifndef REPLAY_A_CUT_EFFECT
        :: LIVE && code != dropped && log.intent[t] && !log.result[t] -> hold()
#endif
        :: else -> log.intent[t] = code; pass = intended
#ifdef ACT_BEFORE_INTENT
            ; act()
#endif
        fi
        }; land()
    :: atomic { pass == intended -> act() }
    :: atomic { pass == acted && !writing -> begin(); log.result[t] = true; pass = finished }; land()
    :: atomic {
        pass == finished && !writing -> begin();
        if
        :: !LIVE -> pass = 0
#ifndef ANSWER_PAST_AN_EFFECT
        :: LIVE && code == dropped && log.intent[t] -> hold()
#endif
        :: else -> answer()
        fi
        }; land()
    :: atomic {
        faults && (pass == entered || pass == finished) && !writing -> faults--; begin(); transients[t]++;
        if :: LIVE -> fail_for_now() :: else fi; pass = 0
        }; land()

    /* A drain or a park, a crash, and a claim that is lost while its holder lives on. */
    :: atomic {
        faults && !writing -> faults--; begin();
        if :: call == due || call == called -> log.status = unknown :: else fi;
        if
#ifdef DEPLOY_IS_A_FAILURE
        :: pass && LIVE -> fail_for_now()
#else
        :: pass && LIVE -> interrupt()
#endif
        :: else
        fi
        }; land(); goto exit
    :: atomic { faults -> faults--; goto exit }
    :: atomic { faults && claim == _pid + 1 -> faults--; claim = 0 }
    od;

exit:
    atomic {
        mine = 0; t = 0; call = 0; pass = 0; code = 0;
        if :: claim == _pid + 1 -> claim = 0 :: else fi
    }
    goto end_down
}

/* Clients may go away at any moment, so no turn may count on a nudge. */
active proctype Clients() {
    atomic { if :: plain = true :: skip fi; clients = true }
    clients = false
}

ltl every_turn_ends { <> [] (!OPEN(log.turn[0]) && !OPEN(log.turn[1])) }
