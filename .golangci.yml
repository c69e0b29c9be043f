version: "2"

run:
  build-tags: [interop, suites]

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gochecknoinits
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way:
    #   cmd -> server -> {group, txn} -> replica -> logstore
    #   server -> controller -> znode
    depguard:
      rules:
        nothing-below-imports-the-server:
          files: ["!$test", "!**/cmd/**", "!**/server/**", "!**/itest/**", "!**/internal/cli/**", "!**/internal/testing/sim/**"]
          deny:
            - { pkg: github.com/klamm-mq/klamm/server, desc: the server puts the other packages together }
            - { pkg: github.com/klamm-mq/klamm/internal/cli, desc: commands sit on top }
        logstore:
          files: ["**/logstore/**", "**/internal/kafka/record/**", "**/internal/kafka/logfile/**"]
          deny:
            - { pkg: net$, desc: storage knows nothing of the network }
            - { pkg: github.com/klamm-mq/klamm/internal/sys/network, desc: storage knows nothing of the network }
            - { pkg: github.com/klamm-mq/klamm/protocol, desc: storage knows nothing of the network }
            - { pkg: github.com/klamm-mq/klamm/replica, desc: replica sits above logstore }
        replica-and-below:
          files: ["**/replica/**", "**/logstore/**", "**/protocol/**"]
          deny:
            - { pkg: github.com/klamm-mq/klamm/internal/zk/znode, desc: replicas know nothing of ZooKeeper }
            - { pkg: github.com/go-zookeeper/zk, desc: replicas know nothing of ZooKeeper }
            - { pkg: github.com/klamm-mq/klamm/internal/cluster/controller, desc: replicas reach the controller through requests }
            - { pkg: github.com/klamm-mq/klamm/internal/coordinator, desc: coordinators sit above replica }
            - { pkg: github.com/klamm-mq/klamm/internal/coordinator/group, desc: coordinators sit above replica }
            - { pkg: github.com/klamm-mq/klamm/internal/coordinator/txn, desc: coordinators sit above replica }
        controller-and-below:
          files: ["**/internal/cluster/controller/**", "**/internal/zk/znode/**"]
          deny:
            - { pkg: github.com/klamm-mq/klamm/replica, desc: the controller reaches replicas through requests }
            - { pkg: github.com/klamm-mq/klamm/logstore, desc: the controller reaches replicas through requests }
            - { pkg: github.com/klamm-mq/klamm/internal/coordinator/group, desc: the controller knows no coordinator }
            - { pkg: github.com/klamm-mq/klamm/internal/coordinator/txn, desc: the controller knows no coordinator }
        znode:
          files: ["**/internal/zk/znode/**"]
          deny:
            - { pkg: github.com/klamm-mq/klamm/internal/cluster/controller, desc: the controller sits above znode }
        coordinators:
          files: ["**/internal/coordinator/**", "**/internal/coordinator/group/**", "**/internal/coordinator/txn/**"]
          deny:
            - { pkg: github.com/klamm-mq/klamm/internal/cluster/controller, desc: coordinators reach the controller through requests }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
