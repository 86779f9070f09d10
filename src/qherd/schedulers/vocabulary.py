"""The schedulers' own words, which a recording keeps in any case of letters.

A word is a run of letters, so `job_state` is two. Each word that a parser looks for must be here.
"""

_COMMANDS = """
allocations allusers av awk awt badmin bf bhist bhosts bjobs bkill bmgroup bqueues bsub case
checkjob delimiter details do duplicates esac format function further fw help json listing lshosts
lsid most newest oneliner parsable pbsnodes pick picked print printf program qacct qconf qdel qf
qhost qselect qstat qsub read sacct sbatch sc sconf scontrol se sh show showq sort sp spl split sq
squeue states tracejob xml
"""
_PRODUCTS = """
advanced age amd commit community copyright edition gcs ge ibm linux lsf lx maui moab ocs ogs pbs
platform qherd sge slurm slurmctld slurmd slurmdbd soge spectrum standard torque uge usage wlm
"""
_TIMES_AND_UNITS = """
all apr aug bytes dec default false feb fri gb gbytes gw inf infinite infinity jan jul jun kb kbytes
kw mar may mb mbytes min mon mw nan no none nov null oct pb sat sec seconds sep sun tb thu true tue
tw undefined unlimited utc wed yes
"""
_MESSAGES = """
about accept access after allowed amount an and answer any are as at available be because been
before busy by can cannot closed command commlib communication condition configured conflict connect
connection contact could couldn counts cut daemon dedicated deleted denied dequeuing did directory
does dropped due enough error exceeded exist exited expiration failed failure file finish for found
from full has have higher illegal in ineligible insufficient invalid is it its killed lack limit
listed maintain matching met middle never new not nothing of on one only option or orphan other
others out overloaded owner permission please prime printed reached receive refused request
requested requeued required requirements resource resources respond responding root satisfied send
shape short signal since socket something specified startup starving still strict successfully such
system temporarily that the this timed timeout to top unable unauthorized unavailable unexpected
unfinished unknown unrecognized up was while will with within without would
"""
_SHARED_FIELDS = """
account accounting active alloc arch args arguments array cluster code comment count cpu cpus cwd
data deadline department depend dependency description end exec execution exit gpu gpus group groups
hard held history hold host hostname hosts id idle index info job jobid jobname jobs list load max
mem memory name ncpus ngpus node nodes num output partition partitions path pending priority project
qname queue queued queues reason reservation run running server slots soft start started state
status submit submitted suspended task tasks time total type used user username users version
waiting wallclock
"""
_SLURM = """
accountingstoragetype accountnotallowed activefeatures afterany aftercorr afternotok afterok
allocated allocmem allocnodes alloctres allowaccounts allowgroups allowqos assocgrpcpulimit
assocmaxjobslimit availablefeatures badconstraints begintime billing boards boot boottime cancelled
cfgtres cleaning cloud clustername cnt completed completing config configuration configuring
corespersocket cpualloc cpuefctv cpuload cputot db defaulttime del denyaccounts
dependencyneversatisfied dir down drain drained draining dynamic endtime err events exitcode
expediting extra fail fed freemem future gres gresused hidden inactive inval invalidaccount
invalidqos jobarrayid jobarraytasklimit jobheld jobheldadmin jobhelduser jobhold jobholdmaxrequeue
jobidraw joblaunchfailure lastbusytime launch licenses maint maintenance maxnodes maxtime minnodes
mixed nodeaddr nodedown nodehostname nodelist nodename nonzeroexitcode norm numcpus numnodes
numtasks os outofmemory oversubscribe partitionconfig partitiondown partitioninactive partitionname
partitionnodelimit partitiontimelimit per planned power powered powering preempted preemptmode
privatedata qos qosmaxcpuperuserlimit qosmaxjobsperuserlimit qosnotallowed raisedsignal realmemory
reg reqnodenotavail requeue reservations reserved resizing restart restartcnt resv signaling
singleton slurmdstarttime sockets special stage starttime std stderr stdout stopped storage
submitline submittime threadspercore timelimit tmpdisk totalcpus totalnodes tres unavailablenodes
unfulfilled update weight work workdir
"""
_PBS_AND_TORQUE = """
acl afteranyarray afterokarray argument assigned availmem batchhold beforeany beforenotok beforeok
begun blocked change checkpoint chunk comp complete cpupercent cput ctime deferred destinations ed
egroup elap eligible enable enabled energy eo estimated etime euser excl exclusive executable
exiting expired fault files free hasnodes idletime indices init initializing jobdir join keep last
loadave macaddr mail manager message mom mpiprocs mtime nchunk nds neednodes netload nodect note np
nsessions ntype nusers obittime od oe oed offline ompthreads opsys pack pcpus physmem place pmem
points port ppn proc processors procs properties provisioning qtime query queuetime radix rank
rectime remaining req requestor rerunable reserve route scatter scheduler scheduling select service
sessid session sessions shared sharing sleep stale stime subjobs substate systemhold timestamp
tolerant totmem transit tsk types umask unallocated uname unresolvable userhold varattr variable
vmem vnode wait walltime wclimit
"""
_GRID_ENGINE = """
aau ad adu alarm allocation ar arid assumedly au avg binding bip bool bp card category ce cmd
complex consumable context contribution core cores cstring cuda detailed dhr disabled djob dominance
dominant double doubleval dr drr drs drt ds dt du ehqw element enforced env eqw er erq execd fill
flush forced gc gid global granted hc hf hl hostvalue hqw hr hrq hrr hrwq hs ht int intervention io
iow ja jat jb jg jobnumber jobshare jre line manual maxrss maxvmem merge mes messages mr notify
number nvidia params pe pj pn predecessor prio qc qim qmaster qr qtype queuevalue qw relop reporting
requestable requests resourcevalue restring robin round rq rr rs rss rt rts ru rule scaled script
shell shortcut sme string stringval sublist submission summary suspend swap tagged taskid temp
thread threads threshold ts ua uid ulng ulong urgency utime va valtype value values virtual xmlns
xsd
"""
_LSF = """
adm admin administrator bucket cpuf cpulimit cu dispatched done ended force home inact inactivated
jl jobindex kill lim limits lock lost master maximum maxmem maxswp memlimit model my njobs ok open
overwrite pend pid processor proj prov psusp rc records reserving rsv runlimit runtimelimit slot
spent ssusp starting stat sub susp term unavail unkwn unkwnn unlicensed unreach ususp various win
wind zombi
"""
_COMMON = (_COMMANDS, _PRODUCTS, _TIMES_AND_UNITS, _MESSAGES, _SHARED_FIELDS)

VOCABULARY = frozenset(" ".join((*_COMMON, _SLURM, _PBS_AND_TORQUE, _GRID_ENGINE, _LSF)).split())
