;; Prints what filter.scm finds, and discards the message.
(load (string-append (getenv "INPUTS") "/filter.scm"))

(define annotate mailutils-check-message)

(define (mailutils-check-message message)
  (annotate message)
  (display (mu-message-get-header message "X-Commonest"))
  (force-output)
  (mu-message-set-flag message MU-ATTRIBUTE-DELETED))
