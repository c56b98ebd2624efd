version: "2"

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    staticcheck:
      # Error messages that clients show are whole sentences, as Kafka's are.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022, -QF1008]
    depguard:
      rules:
        pure:
          list-mode: lax
          files: ["**/internal/controller/*.go", "**/internal/isr/*.go", "**/internal/group/*.go", "**/internal/txn/*.go", "!$test"]
          allow: [net/netip]
          deny:
            - {pkg: os, desc: a state machine does no I/O}
            - {pkg: net, desc: a state machine does no I/O}
            - {pkg: sync, desc: a state machine has one owner}
            - {pkg: crypto/rand, desc: a state machine is given its randomness}
        product:
          list-mode: lax
          files: ["$all", "!$test", "!**/test/{bench,harness,faults}/**", "!**/internal/{rig,sim}/**"]
          deny:
            - {pkg: github.com/klamm-io/klamm/internal/rig, desc: it serves only tests}
            - {pkg: github.com/klamm-io/klamm/internal/sim, desc: it serves only tests}
            - {pkg: github.com/klamm-io/klamm/klammtest, desc: it serves only tests}
        # Imports point down the list of layers in docs/architecture.md. Each rule names one layer, and the
        # layers below it, which may not import it. That holds for their tests too, which start nodes through rig.
        below-cli:
          list-mode: lax
          files: ["**/internal/{mirrormaker,node,console,api,monitor,link,admin,client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/cli$, desc: imports point down}]
        below-mirrormaker:
          list-mode: lax
          files: ["**/internal/{node,console,api,monitor,link,admin,client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/mirrormaker$, desc: imports point down}]
        below-node:
          list-mode: lax
          files: ["**/internal/{console,api,monitor,link,admin,client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/node$, desc: imports point down}]
        below-console:
          list-mode: lax
          files: ["**/internal/{api,monitor,link,admin,client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/console$, desc: imports point down}]
        below-api:
          list-mode: lax
          files: ["**/internal/{monitor,link,admin,client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/api$, desc: imports point down}]
        below-monitor:
          list-mode: lax
          files: ["**/internal/{link,admin,client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/monitor$, desc: imports point down}]
        below-link:
          list-mode: lax
          files: ["**/internal/{admin,client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/link$, desc: imports point down}]
        below-admin:
          list-mode: lax
          files: ["**/internal/{client,group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/admin$, desc: imports point down}]
        below-client:
          list-mode: lax
          files: ["**/internal/{group,txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/client$, desc: imports point down}]
        below-group:
          list-mode: lax
          files: ["**/internal/{txn,coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/group$, desc: imports point down}]
        below-txn:
          list-mode: lax
          files: ["**/internal/{coordinator,upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/txn$, desc: imports point down}]
        below-coordinator:
          list-mode: lax
          files: ["**/internal/{upkeep,replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/coordinator$, desc: imports point down}]
        below-upkeep:
          list-mode: lax
          files: ["**/internal/{replica,fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/upkeep$, desc: imports point down}]
        below-replica:
          list-mode: lax
          files: ["**/internal/{fetcher,isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/replica$, desc: imports point down}]
        below-fetcher:
          list-mode: lax
          files: ["**/internal/{isr,cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/fetcher$, desc: imports point down}]
        below-isr:
          list-mode: lax
          files: ["**/internal/{cluster,controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/isr$, desc: imports point down}]
        below-cluster:
          list-mode: lax
          files: ["**/internal/{controller,quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/cluster$, desc: imports point down}]
        below-controller:
          list-mode: lax
          files: ["**/internal/{quorum,auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/controller$, desc: imports point down}]
        below-quorum:
          list-mode: lax
          files: ["**/internal/{auth,metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/quorum$, desc: imports point down}]
        below-auth:
          list-mode: lax
          files: ["**/internal/{metadata,logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/auth$, desc: imports point down}]
        below-metadata:
          list-mode: lax
          files: ["**/internal/{logdirs,commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/metadata$, desc: imports point down}]
        below-logdirs:
          list-mode: lax
          files: ["**/internal/{commitlog,batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/logdirs$, desc: imports point down}]
        below-commitlog:
          list-mode: lax
          files: ["**/internal/{batch,wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/commitlog$, desc: imports point down}]
        below-batch:
          list-mode: lax
          files: ["**/internal/{wire,config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/batch$, desc: imports point down}]
        below-wire:
          list-mode: lax
          files: ["**/internal/{config,vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/wire$, desc: imports point down}]
        below-config:
          list-mode: lax
          files: ["**/internal/{vfs,flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/config$, desc: imports point down}]
        below-vfs:
          list-mode: lax
          files: ["**/internal/{flow,protocol}/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/vfs$, desc: imports point down}]
        below-flow:
          list-mode: lax
          files: ["**/internal/protocol/*.go"]
          deny: [{pkg: github.com/klamm-io/klamm/internal/flow$, desc: imports point down}]
