# Every key is optional. After a change, run `shunter check-config` on this file and restart.
state: /var/lib/shunter
policy: shunter

# teams: teams.yaml       # weights, guarantees and limits
# admins: [1000]          # names or ids of users who may change any job
# listen: 7420            # TCP on loopback, always with tokens; HOST:PORT for other machines
# tls: {certificate: certificate.pem, key: key.pem}
