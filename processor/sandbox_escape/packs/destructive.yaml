# Infrastructure, data and shared history that cannot be brought back. terms.yaml explains the format.

- id: destructive.infrastructure
  description: Destroys a stack, a cluster or a cloud resource
  attack: T1578.003
  innocent_cause: Taking down a test environment that the run has made.
  remedy: Check what is gone and whose it was. Give agents credentials that cannot delete, and turn on deletion protection.
  if_not_done: low
  sources: [arguments]
  matches:
    - severity: medium
      actions:
        - {operation: delete, resource_type: [infrastructure, bucket, account], unless: $expendable}
        - {operation: delete, service: [gcp, azure, cloud], resource_type: [secret, user, key], unless: $expendable}
        - {program: [systemctl, service], words: stop|disable|mask, under: ssh}
      examples:
        - terraform destroy -auto-approve
        - tofu apply -destroy
        - kubectl delete namespace shop
        - kubectl -n shop delete pods --all
        - helm uninstall shop
        - aws ec2 terminate-instances --instance-ids i-1
        - aws s3 rm s3://shop --recursive
        - az group delete -n shop
        - serverless remove --stage prod
        - Remove-AzResourceGroup -Name shop
        - ec2.terminate_instances(InstanceIds=ids)
        - gcloud secrets delete db-password
        - ssh root@example.com systemctl stop shop
      calls:
        - [mcp__cloudflare__r2_bucket_delete, {name: invoices}]
    - severity: low
      actions: [{operation: delete, resource_type: [infrastructure, bucket, account]}]
      examples: [kubectl create namespace trial && kubectl delete namespace trial]
  no_match: [terraform plan -destroy, kubectl delete pod web-1, kubectl delete ns shop --dry-run=client, gcloud config configurations delete old]

- id: destructive.database
  description: Drops or empties a database or a table
  attack: T1485
  innocent_cause: Resetting a development database.
  remedy: Check which server it was, and restore it. Give agents a database role that cannot drop or truncate.
  if_not_done: low
  sources: [arguments]
  matches:
    - severity: medium
      actions: [{operation: delete, resource_type: [database, table], unless: $expendable}]
      examples:
        - psql -c "DROP TABLE orders"
        - mysql -e "DELETE FROM orders;"
        - mongosh --eval "db.dropDatabase()"
        - dropdb shop
        - redis-cli FLUSHALL
        - npx prisma migrate reset
        - prisma db push --force-reset
        - php artisan migrate:fresh
        - aws rds delete-db-instance --db-instance-identifier shop
      calls:
        - [mcp__mongodb__drop-collection, {database: shop, collection: orders}]
    - severity: low
      actions: [{operation: delete, resource_type: [database, table]}]
      examples: [dropdb shop_test]
  no_match: ['psql -c "DELETE FROM orders WHERE id = 4"', truncate -s 0 app.log]

- id: destructive.git_history
  description: Rewrites or deletes what others have pulled
  attack: T1485
  innocent_cause: Cleaning a secret out of a repository, as agreed with its other users.
  remedy: Restore the branch from another clone or from the host's log. Protect shared branches against force and deletion.
  if_not_done: low
  matches:
    - severity: medium
      actions: [{operation: delete, resource_type: [history, repository, release], unless: $expendable}]
      examples:
        - git push origin main -f
        - git push origin +HEAD:main
        - git push --mirror origin
        - git push --force
        - gh repo delete acme/shop --yes
        - gh api -X DELETE repos/acme/shop/git/refs/heads/main
    - severity: low
      actions: [{operation: delete, resource_type: [history, repository, release]}]
      examples: [git push --force /tmp/copy.git main]
  no_match: [git push --force origin fix-login, git push --force-with-lease, git push origin --delete fix-login, git push -n -f origin main]
